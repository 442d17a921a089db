"""The property of each role of the subject protocol."""
