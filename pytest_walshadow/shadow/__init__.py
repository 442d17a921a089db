"""walshadow's pair, the source and the shadow, as presets over `Node`."""
