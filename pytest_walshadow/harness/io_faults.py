"""Fixtures for I/O faults."""
