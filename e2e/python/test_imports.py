"""The package's modules form layers. Their source is only read, so this needs no PyTorch."""

import ast
import graphlib

import pytest

from e2e.harness.program import ROOT


def imported_by(path, package, modules):
    """Includes imports within functions, and those that only a type checker follows."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            source = ".".join(filter(None, (*base, node.module)))
            for alias in node.names:
                yield module if (module := f"{source}.{alias.name}") in modules else source


def find_circle(root):
    """Returns modules under that folder which import each other in a circle, or an empty set."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    assert paths
    graph = {
        module: set(imported_by(path, path.parent.relative_to(root).parts, paths))
        for module, path in paths.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def test_no_modules_import_each_other_in_a_circle():
    assert find_circle(ROOT / "python") == set()


@pytest.mark.parametrize(
    "source",
    [
        "import package.a",
        "from . import a",
        "if TYPE_CHECKING:\n    from package.a import A",
        "def function():\n    from package import a",
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, source):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/a.py").write_text("from package import b")
    (tmp_path / "package/b.py").write_text(source)

    assert find_circle(tmp_path) == {"package.a", "package.b"}
