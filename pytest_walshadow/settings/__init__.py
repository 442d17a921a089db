"""walshadow's rules: loading and validating the [shadow] table, and writing the shadow's conf."""

from pytest_walshadow.settings.defaults import LEGACY_DEFAULTS, default_settings
from pytest_walshadow.settings.layout import Bridge, Floor, Layout
from pytest_walshadow.settings.loading import Settings, load_settings
from pytest_walshadow.settings.materializer import materialize, shadow_files, write_shadow_files
from pytest_walshadow.settings.table import SettingsError

__all__ = [
    "LEGACY_DEFAULTS",
    "Bridge",
    "Floor",
    "Layout",
    "Settings",
    "SettingsError",
    "default_settings",
    "load_settings",
    "materialize",
    "shadow_files",
    "write_shadow_files",
]
