"""What real servers say about a configuration."""
