"""The API page promises what the manual shows: all of it, and no more.

A class or a function is promised by `__all__`, and a member by showing it in the manual. A new
module needs a `:::` line.
"""

import re

import pytest

from tests.released.test_interface import NAMES
from tests.support import REPO

PAGE = REPO / "docs/reference/api.md"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Every name on the page, as mkdocs builds it."""
    config = pytest.importorskip("mkdocs.config")
    from mkdocs.commands.build import build

    docs, site = tmp_path_factory.mktemp("docs"), tmp_path_factory.mktemp("site")
    (docs / "index.md").write_bytes(PAGE.read_bytes())
    alone = {"docs_dir": str(docs), "site_dir": str(site), "nav": ["index.md"]}
    build(config.load_config(str(REPO / "mkdocs.yml"), **alone))
    page = (site / "index.html").read_text(encoding="utf-8")
    return set(re.findall(r'id="(pytest_walshadow[\w.]*)"', page))


def released():
    for module, names in NAMES["modules"].items():
        yield module
        for name in names.split():
            yield f"{module}.{name}"
            yield from (f"{module}.{name}.{m}" for m in NAMES["members"].get(name, "").split())


def test_the_page_has_every_released_name(published):
    assert sorted(set(released()) - published) == []


def test_the_page_has_no_member_that_the_manual_does_not_show(published):
    pages = (path for path in REPO.glob("docs/**/*.md") if path != PAGE)
    manual = "\n".join(path.read_text(encoding="utf-8") for path in pages)
    code = " ".join(re.findall(r"(?ms)^```.*?^```|`[^`]+`", manual))
    shown = set(re.findall(r"\w+", code))
    shown.update(name.rpartition(".")[2] for name in released())
    members = (name for name in published if re.search(r"\.[A-Z]\w*\.", name))
    extra = sorted(name for name in members if name.rpartition(".")[2] not in shown)
    assert not extra, f"show in the manual, or make private, or filter out in api.md: {extra}"
    assert "pytest_walshadow.guc.Result.state" not in published
