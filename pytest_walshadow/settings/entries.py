from pytest_walshadow.settings.table import Table, TableEntry

Entry = TableEntry  # TEMPORARY ALIAS
__all__ = ["Entry", "Table"]
