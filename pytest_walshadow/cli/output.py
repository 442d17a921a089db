from pytest_walshadow.output import *  # noqa: F403  # TEMPORARY ALIAS
