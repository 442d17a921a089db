# TEMPORARY ALIAS
from pytest_walshadow.guc.state import AUTOMATIC_SLRU_BUFFERS as SLRU_BUFFERS  # noqa: F401
from pytest_walshadow.guc.state import PROCESS_COUNTS as PROCESS_COUNTS
