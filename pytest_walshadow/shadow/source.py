from pytest_walshadow.shadow.shadow import Source  # TEMPORARY ALIAS

__all__ = ["Source"]
