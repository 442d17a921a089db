"""Differential fuzzing: the model against real servers, on random configurations."""
