"""What `walshadow-conf check` does: find the inputs, judge them on each major, and report."""
