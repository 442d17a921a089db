"""The shadow's postgresql.conf and the files beside it."""

import os
from collections.abc import Mapping

from pytest_walshadow import guc
from pytest_walshadow.atomic import replace_file
from pytest_walshadow.errors import SetupError
from pytest_walshadow.guc.text import encode
from pytest_walshadow.masking import visible
from pytest_walshadow.settings import owned
from pytest_walshadow.settings.layout import Layout, layout_problems
from pytest_walshadow.settings.loading import Settings, layout_errors
from pytest_walshadow.settings.table import SettingsError

_AnyLayout = Layout | Mapping[str, object] | None
_HEADER = "# Rewritten at every start. To change a setting, edit [shadow] in ch-config.toml.\n"
_SIBLINGS = {
    "postgresql.auto.conf": b"",
    "pg_ident.conf": b"",
    "pg_hba.conf": b"local all all trust\nlocal replication all trust\n",
    "standby.signal": b"",
}


def materialize(settings: Settings, layout: _AnyLayout = None, *, origins: bool = False) -> str:
    """The text of the conf, in which each setting stands once.

    Raises `SettingsError` if the layout cannot be written, or makes a start impossible.
    With `origins`, a comment says which file or default each value came from.
    """
    if not isinstance(settings, Settings):
        raise SetupError("materialize takes the result of load_settings(table, version=...)")
    layout = Layout.from_json(layout or {})
    if problems := layout_problems(layout) or _start_problems(settings, layout):
        raise SettingsError(problems)
    tuned = _with_origins(settings) if origins else guc.render(settings)
    parts = [_HEADER, f"# The defaults, with [shadow] over them\n{tuned}"]
    parts += [f"# {title}\n{guc.render(group)}" for title, group in owned.sections(layout).items()]
    return "\n".join(parts)


def shadow_files(settings: Settings, layout: _AnyLayout = None) -> dict[str, bytes]:
    """Every file that a start rewrites in the data directory, by name."""
    return {**_SIBLINGS, "postgresql.conf": encode(materialize(settings, layout))}


def write_shadow_files(
    data_dir: str | os.PathLike[str], settings: Settings, layout: _AnyLayout = None
) -> None:
    """Replace each of `shadow_files` atomically, with mode 0600. A refusal changes nothing."""
    for name, content in shadow_files(settings, layout).items():
        replace_file(os.path.join(data_dir, name), content)


def _start_problems(settings: Settings, layout: Layout) -> list[guc.Problem]:
    note = "The floor follows the source: to change one of its settings, change it there"
    return [
        problem._replace(hint=". ".join(filter(None, (problem.hint, note))))
        if problem.code == "conflict"
        else problem
        for problem in layout_errors(settings, layout)
    ]


def _with_origins(settings: Settings) -> str:
    return "".join(
        f"{guc.render({name: value})[:-1]:<47} # {visible(settings.origin(name))}\n"
        for name, value in settings.items()
    )
