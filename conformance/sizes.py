"""Hypothesis's settings for a property that asks a server."""

from hypothesis import HealthCheck, settings


def asks_a_server(share: float = 1) -> settings:
    """It draws this share of the profile's `max_examples`, so a profile resizes every property."""
    # Hypothesis's first example is always the plainest.
    examples = max(2, round(settings().max_examples * share))
    return settings(max_examples=examples, deadline=None, suppress_health_check=list(HealthCheck))
