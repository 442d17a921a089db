from pytest_walshadow.settings.layout import LAYOUT as LAYOUT  # TEMPORARY ALIAS
