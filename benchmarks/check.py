"""`walshadow-conf check` of one conf and of a repository, each against an empty Python."""

import shutil
from pathlib import Path

from benchmarks.model import sample_conf
from benchmarks.sandbox import Sandbox, race

FILES = 5000
CONFIGURATIONS = 100

_SETTINGS = {"max_connections": 200, "shared_buffers": "1GB", "work_mem": "8MB", "jit": "off"}
_PARAMETERS = ", ".join(f"{name}: '{value}'" for name, value in _SETTINGS.items())
_ARGUMENTS = " ".join(f"-c {name}={value}" for name, value in _SETTINGS.items())
_OURS = {
    "patroni.yml": "scope: a\nbootstrap:\n  dcs:\n"
    f"    postgresql:\n      parameters: {{{_PARAMETERS}}}",
    "cluster.yaml": "apiVersion: postgresql.cnpg.io/v1\nkind: Cluster\n"
    f"spec:\n  postgresql:\n    parameters: {{{_PARAMETERS}}}",
    "compose.yaml": f"services:\n  db:\n    image: postgres\n    command: {_ARGUMENTS}",
    "tune.sql": "".join(f"ALTER SYSTEM SET {k} = '{v}';\n" for k, v in _SETTINGS.items()),
}
# The rest of the repository. Half of it has a suffix that a search must look into.
_OTHERS = {
    "py": "def add(a, b):\n    return a + b\n" * 50,
    "ts": "export const add = (a, b) => a + b;\n" * 50,
    "md": "PostgreSQL stores the orders.\n" * 50,
    "go": "func add(a, b int) int { return a + b }\n" * 50,
    "yaml": "apiVersion: v1\nkind: Secret\nstringData:\n" + "  url: postgres://db/app\n" * 50,
    "json": "[" + '{"name": "left-pad", "version": "1.3.0"},\n' * 50 + "{}]",
    "sql": "ALTER TABLE orders ADD COLUMN note text;\n" * 50,
    "conf": "server {\n  listen 80;\n  client_max_body_size 1m;\n}\n" * 10,
}


def build_repository(top: Path) -> None:
    """No configuration names a major, so each is checked on all of them."""
    ours = [*_OURS.items(), ("postgresql.conf", sample_conf().read_text())]
    others = list(_OTHERS.items())
    for number in range(FILES):
        if number < CONFIGURATIONS:
            name, text = ours[number % len(ours)]
            path = top / f"deploy/{number}/{name}"
        else:
            suffix, text = others[number % len(others)]
            path = top / f"src/{number // 500}/{number // 20}/{number}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def one_conf(sandbox: Sandbox) -> tuple[float, float]:
    shutil.copy(sample_conf(), sandbox.home / "postgresql.conf")
    return _against_python(sandbox, "postgresql.conf", rounds=31)


def repository(sandbox: Sandbox) -> tuple[float, float]:
    build_repository(sandbox.home / "repository")
    return _against_python(sandbox, "repository", rounds=7)


def _against_python(sandbox: Sandbox, path: str, *, rounds: int) -> tuple[float, float]:
    return race(
        sandbox.command("walshadow", "walshadow-conf", "check", "--pg=all", path),
        sandbox.command("walshadow", "python", "-c", "pass"),
        rounds=rounds,
    )
