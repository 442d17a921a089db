"""Judge a subject, or the model, against real servers."""
