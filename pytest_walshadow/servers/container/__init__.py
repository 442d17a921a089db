"""Import paths of 0.1.0, as re-exports."""
