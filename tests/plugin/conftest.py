import pytest


@pytest.fixture
def major(one_postgres):
    return one_postgres.major


@pytest.fixture
def pg(major):
    """Flags that keep an inner run to one local server."""
    return (f"--walshadow-pg={major}", "--walshadow-backend=local")
