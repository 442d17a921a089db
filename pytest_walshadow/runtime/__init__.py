"""Installs, processes, files, containers and clean-up. Nothing here knows of replication."""
