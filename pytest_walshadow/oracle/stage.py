from pytest_walshadow.oracle.tree import ScratchCluster as Stage  # TEMPORARY ALIAS

__all__ = ["Stage"]
