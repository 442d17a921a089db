from pytest_walshadow.settings.table import Origin as Origin  # TEMPORARY ALIAS
