"""What the pytest plugin does behind its hooks. Private."""
