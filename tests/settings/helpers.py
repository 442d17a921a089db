import pytest

from pytest_walshadow import SettingsError, load_settings


def load(source, **options):
    """The entries alone, with no defaults beneath them."""
    return load_settings(source, **{"version": 18, "defaults": {}, **options})


def refusal(source, **options):
    with pytest.raises(SettingsError) as caught:
        load(source, **options)
    return caught.value


def faults(source, **options):
    return [(problem.code, problem.name) for problem in refusal(source, **options).problems]
