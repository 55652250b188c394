"""Rules of the package's layout that import-linter does not hold."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import bayes_irl

ROOT = Path(bayes_irl.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): ast.parse(
        path.read_text("utf-8")
    )
    for path in ROOT.rglob("*.py")
}
NAMED_TUPLE = {"_replace", "_make", "_asdict", "_fields", "_field_defaults"}
DOCUMENTED = {"_exit"}  # of os


def private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE | DOCUMENTED


def imports(node):
    """The modules that a tree may import when it runs."""
    if isinstance(node, ast.ImportFrom):
        yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_no_imports_run_in_a_circle():
    graph = {name: MODULES.keys() & set(imports(tree)) for name, tree in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_the_planner_is_pure_jax():
    def pure(name):
        return ".planning." in name and not name.endswith(".host")

    used = {m for name, tree in MODULES.items() if pure(name) for m in imports(tree)}
    assert "jax" in used
    assert not {m.split(".")[0] for m in used} & {"numpy", "scipy", "pandas", "threading"}


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_module_reaches_into_anothers_private_names():
    reached = []
    for module, tree in MODULES.items():
        nodes = list(ast.walk(tree))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.attr for node in attributes if ast.unparse(node.value) == "self"}
        own |= {getattr(node, "id", None) or getattr(node, "name", "") for node in nodes}
        names = [node.attr for node in attributes if node.attr not in own]
        names += [a.name for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names]
        reached += [f"{module}: {name}" for name in names if private(name)]
    assert reached == []
