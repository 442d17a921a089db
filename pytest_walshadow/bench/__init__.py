"""The experiments behind `walshadow-conf bench`: from its options to the document in JSON."""
