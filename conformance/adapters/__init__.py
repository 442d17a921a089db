"""Subjects that put other tools behind the protocol. Each runs in a process of its own."""
