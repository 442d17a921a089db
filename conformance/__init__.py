"""The shipped conformance suite: `pytest -p walshadow --walshadow-conformance`."""
