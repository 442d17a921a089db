# TEMPORARY ALIAS
from pytest_walshadow.guc.state import spell as spell
from pytest_walshadow.guc.state import visible_value as visible_value
