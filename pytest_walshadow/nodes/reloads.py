from pytest_walshadow.nodes.conf import reload as reload  # TEMPORARY ALIAS
