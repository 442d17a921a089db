import itertools

import pytest

from pytest_walshadow import guc
from pytest_walshadow.conform.cached_oracle import CachedOracle
from pytest_walshadow.conform.findings import digest
from pytest_walshadow.conform.roles import check, edit, materialize, read, write
from pytest_walshadow.conform.search import ROLE_TYPES
from pytest_walshadow.conform.trees import parts
from pytest_walshadow.guc.catalogs import read_record
from pytest_walshadow.majors import data_file
from pytest_walshadow.strategies import classes
from pytest_walshadow.subjects.subject import Subject

PRODUCTS = {
    "write": [write.PRODUCT],
    "read": [read.PRODUCT],
    "edit": [edit.PRODUCT],
    "materialize": [materialize.PRODUCT],
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_pair_of_classes_is_met_in_an_input_that_is_judged(oracle, name):
    role = ROLE_TYPES[name](Subject.start(None), CachedOracle(oracle))
    swept = {digest(each.case) for part in role.sweep().values() for each in part}
    for product in PRODUCTS[name]:
        rows = list(product.rows())
        for one, other in itertools.combinations(product.dimensions, 2):
            sizes = (range(len(product.dimensions[each])) for each in (one, other))
            assert set(itertools.product(*sizes)) == {(row[one], row[other]) for row in rows}
        cases = [each.case for each in product.pairs()]
        role.prepare(cases)
        assert all(digest(case) in swept and role.is_fair(case) for case in cases)
        # With a file that the server refuses, a tool could not show how it treats the classes.
        trees = (case["files"] for case in cases if "files" in case)
        assert not any(role.server.parse(*parts(tree)).problem for tree in trees)


def test_confs_read_in_a_batch_read_as_they_do_alone(oracle):
    values = [text for _, text in (*classes.essential_texts(), *classes.members_of(classes.HABITS))]
    texts = [form.format(value) for value in values for form in ("a.b = '{}'", "a.c {}\n", "#{}")]
    batched, alone = CachedOracle(oracle), CachedOracle(oracle)
    batched.parse_ahead(texts)
    assert [batched.parse(text) for text in texts] == [alone.parse(text) for text in texts]


def test_no_value_is_judged_on_which_the_recorded_minors_disagree(guc_oracle):
    # A subject is told only the major, so it could not be right on both.
    role = check.Check(Subject.start(None), CachedOracle(guc_oracle))
    listed = itertools.chain(*role.sweep().values(), *role.follow_claims().values())
    cases = [*role.recorded(), *(each.case for each in listed)]
    pairs = {(case["name"], case["value"]) for case in cases if role.is_fair(case)}
    assert ("WORK_MEM", "64MB") in pairs
    older = read_record(data_file(role.major, "catalog.json")).get("older", {})
    disputed = {
        (minor, *pair)
        for minor, changes in older.items()
        if changes
        for pair in pairs
        if guc.check_value(*pair, version=role.major, minor=int(minor)).ok
        != guc.check_value(*pair, version=role.major).ok
    }
    assert not disputed
