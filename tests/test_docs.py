"""The examples in README.md and docs/ are run, each page's in order and in one directory.

```KIND title="NAME"  is written to the file NAME
```python             runs as a script; or, if it defines tests, under pytest on one major
```pycon              runs as a doctest
```console            each `$ command` runs. `...` in its output stands for anything. It must exit
                      with 0, unless the last line of its output is `[exit status N]`
```sh                 installs or takes minutes, so is not run; its walshadow-conf lines must parse

A file of tests that no command of its page runs is run under pytest when the page ends.
"""

import ast
import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from pytest_walshadow.cli import build_parser
from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.majors import DEFAULT_MAJORS
from pytest_walshadow.runtime.pool import ServerPool
from tests.support import IS_THOROUGH, REPO, RUN_TIMEOUT

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md"))]
FENCE = re.compile(r'^```(\w*)(?: title="?([^\s"]+)"?)?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
STATUS = re.compile(r"^\[exit status (\d+)\]\n+\Z", re.MULTILINE)
# What a page needs on the PATH. .ci/programs fetches those that a machine usually lacks.
PROGRAMS = {
    "downstream-project": ("cargo",),
    "extensions": ("make", "cc"),
    "patroni": ("patroni", "etcd"),
    "pgbouncer": ("pgbouncer",),
    "tls": ("openssl",),
}
SLOW = ("downstream-project", "find-a-failover-bug", "patroni")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def run(project, command):
    # The environment's own patroni may be out of the server account's reach.
    fetched = [one for one in project.env["PATH"].split(os.pathsep) if one.endswith("/programs")]
    path = os.pathsep.join([*fetched, os.path.dirname(sys.executable), project.env["PATH"]])
    return subprocess.run(
        ["sh", "-c", command],
        cwd=project.path,
        env=project.env | {"PATH": path, "COLUMNS": "80"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=RUN_TIMEOUT,
    )


def check_console(project, text):
    assert text.startswith("$ "), f"a console block begins with a command:\n{text}"
    for command, shown in COMMAND.findall(text):
        done, status = run(project, command), STATUS.search(shown)
        story = f"$ {command}\n--- the page says\n{shown}--- but it printed\n{done.stdout}"
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(STATUS.sub("", shown), done.stdout, flags), (
            story
        )
        assert done.returncode == (int(status[1]) if status else 0), (
            f"{story}[exit status {done.returncode}]"
        )


def check_arguments(text):
    for line in text.replace("\\\n", " ").splitlines():
        if call := re.match(r"(?:\S*/)?walshadow-conf ((?:'.*'|[^|>&;])*)", line):
            words = shlex.split(call[1], comments=True)
            build_parser(words[0]).parse_args(words)


def check_page(page, project, major):
    tests_to_run = []
    for number, (kind, title, text) in enumerate(FENCE.findall(page)):
        if kind == "python" and re.search(r"(?m)^(async )?def test_", text):
            title = title or f"test_example_{number}.py"
            tests_to_run.append(title)
        if title:
            project.write(title, text)
        elif kind == "console":
            check_console(project, text)
            for call in re.findall(r"(?m)^\$ (?:\S+=\S+ )*(?:python -m |.* -- )?pytest\b.*", text):
                named = re.findall(r"\S+\.py", call)
                tests_to_run = [name for name in tests_to_run if named and name not in named]
        elif kind == "sh":
            check_arguments(text)
        elif kind in ("python", "pycon"):
            project.write("_example", text)
            runner = "python" if kind == "python" else "python -m doctest -o ELLIPSIS"
            done = run(project, f"{runner} _example")
            assert done.returncode == 0, f"{text}\n{done.stdout}"
    if tests_to_run:
        done = run(project, f"pytest -p walshadow --walshadow-pg={major} {' '.join(tests_to_run)}")
        assert done.returncode == 0, done.stdout


@pytest.fixture
def example_project(project):
    with ServerPool("container", download=False) as pool:
        try:
            pool.select(DEFAULT_MAJORS)
        except UnavailableError as error:
            pytest.skip(str(error))
    project.env["WALSHADOW_NO_DOWNLOAD"] = "1"
    example, built = REPO / "examples/shadowd", shutil.ignore_patterns("target")
    shutil.copytree(example, project.path, ignore=built, dirs_exist_ok=True)


@each_page
def test_examples(page, project, one_postgres, request):
    if page.stem in SLOW and not IS_THOROUGH:
        pytest.skip("takes minutes, so needs WALSHADOW_THOROUGH=1")
    for program in PROGRAMS.get(page.stem, ()):
        if not shutil.which(program):
            pytest.skip(f"needs {program} on the PATH; see .ci/programs")
    if page.stem == "downstream-project":
        request.getfixturevalue("example_project")
    check_page(page.read_text(encoding="utf-8"), project, one_postgres.major)


@pytest.mark.parametrize(
    "page",
    [
        "```console\n$ echo '1 failed, 3 passed'; exit 1\n...passed...\n```",
        "```console\n$ echo a\na\n[exit status 1]\n```",
        "```console\n$ echo a\nb\n```",
        "```python\ndef test_it():\n    assert False\n```",
    ],
)
def test_a_wrong_example_fails(page, project):
    with pytest.raises(AssertionError):
        check_page(page, project, 18)


def test_the_links_of_the_readme_lead_somewhere():
    """`mkdocs build --strict` checks those of the manual."""
    prose = FENCE.sub("", PAGES[0].read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert targets
    assert [target for target in targets if not (REPO / target).exists()] == []


def test_the_troubleshooting_page_quotes_real_messages():
    trees = (ast.parse(path.read_bytes()) for path in (REPO / "pytest_walshadow").rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    strings = "\n".join(node.value for node in nodes if isinstance(node.value, str))
    page = (REPO / "docs/troubleshooting.md").read_text(encoding="utf-8")
    quoted = re.findall(r"(?m)^\| `(.+?)` \|", page)
    assert quoted
    assert [words for words in quoted if words not in strings] == []
