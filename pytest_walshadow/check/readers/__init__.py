"""One reader for each place where people keep settings. Each gives `Configuration` objects."""
