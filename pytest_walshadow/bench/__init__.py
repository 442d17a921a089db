"""The experiments behind `walshadow-conf bench`. Each returns the document that JSON shows."""
