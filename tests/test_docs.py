"""The examples in README.md and docs/ are run, each page's in order and in one folder.

```KIND title=NAME   is written to the file NAME
```python, ```pycon  run as a script, and as a doctest
```console           each `$ command` runs; `...` in its output stands for anything
```sh                is too slow to run, but its walshadow-conf lines must parse
"""

import doctest
import os
import re
import shlex
import subprocess
import sys

import pytest

from pytest_walshadow.cli import build_parser
from tests.support import REPO, RUN_TIMEOUT

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)(?: title=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def run(project, command):
    path = os.pathsep.join([os.path.dirname(sys.executable), project.env["PATH"]])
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
    for command, expected in COMMAND.findall(text):
        output = run(project, command).stdout
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        matches = doctest.OutputChecker().check_output(expected, output, flags)
        assert matches, f"$ {command}\n--- the page says\n{expected}--- but it printed\n{output}"


def check_arguments(text):
    for line in text.replace("\\\n", " ").splitlines():
        if call := re.match(r"(?:\S*/)?walshadow-conf ([^|>&;]*)", line):
            words = shlex.split(call[1], comments=True)
            build_parser(words[0]).parse_args(words)


@each_page
@pytest.mark.usefixtures("one_postgres")
def test_examples(page, project):
    for kind, title, text in FENCE.findall(page.read_text(encoding="utf-8")):
        if title:
            project.write(title, text)
        elif kind == "console":
            check_console(project, text)
        elif kind == "sh":
            check_arguments(text)
        elif kind in ("python", "pycon"):
            project.write("_example", text)
            runner = "python" if kind == "python" else "python -m doctest -o ELLIPSIS"
            done = run(project, f"{runner} _example")
            assert done.returncode == 0, f"{text}\n{done.stdout}"


@each_page
def test_links_lead_somewhere(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
