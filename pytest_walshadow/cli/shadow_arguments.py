from pytest_walshadow.cli.arguments import add_policy as add_policy  # TEMPORARY ALIAS
from pytest_walshadow.cli.arguments import one_major as one_major
