"""Rules of the code's shape that import-linter and ruff do not cover."""

import ast

from tests.support import REPO

TREES = {
    str(path.relative_to(REPO)): ast.parse(path.read_bytes())
    for top in ("pytest_walshadow", "conformance", "versions")
    for path in (REPO / top).rglob("*.py")
    if path.resolve() == path
}
CLASSES = {
    node.name: node
    for tree in TREES.values()
    for node in tree.body
    if isinstance(node, ast.ClassDef)
}
NAMED_TUPLE_METHODS = {"_asdict", "_fields", "_make", "_replace"}
# The docker package offers no public way to the socket of an attached container.
OF_OTHER_PACKAGES = {"_exit", "_response", "_sock"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_on_self(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * is_on_self(node)


def inherited_names(tree):
    """What a class inherits from a class of ours is its own too."""
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    bases = [base for node in classes for base in node.bases]
    for base in bases:  # which grows
        if parent := CLASSES.get(ast.unparse(base)):
            yield from defined_names(parent)
            bases += parent.bases


def foreign_private_names(tree):
    allowed = {*defined_names(tree), *inherited_names(tree)}
    allowed |= NAMED_TUPLE_METHODS | OF_OTHER_PACKAGES
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names = [*(node.module or "").split("."), *(alias.name for alias in node.names)]
            yield from filter(is_private, names)
        elif isinstance(node, ast.Attribute) and not is_on_self(node) and node.attr not in allowed:
            yield from filter(is_private, [node.attr])


def test_no_module_reaches_into_anothers_private_names():
    assert list(foreign_private_names(ast.parse("from a import _b\nnode._cluster"))) != []
    found = {path: sorted(set(foreign_private_names(tree))) for path, tree in TREES.items()}
    assert {path: names for path, names in found.items() if names} == {}
