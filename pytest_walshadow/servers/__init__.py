"""Real servers: where they come from, where they run, and the nodes built on them."""
