"""One node type for every role in a replication topology."""
