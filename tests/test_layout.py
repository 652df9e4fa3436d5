import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OURS = "hetevidence_gym."
LEARNING = {"torch", "stable_baselines3", "sb3_contrib"}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("hetevidence_gym", LEARNING | {"pandas", "normative", "agents", "experiments"}),
        ("normative", LEARNING | {"pandas", "agents", "experiments"}),
        ("agents", {"normative", "experiments"}),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    used = {name.removeprefix(OURS).split(".")[0] for name in imports(folder)}
    assert "numpy" in used
    assert not used & forbidden


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        OURS + ".".join(path.parent.relative_to(ROOT).parts)
        for folder in ("agents", "normative", "experiments")
        for path in (ROOT / folder).rglob("*.py")
    }
    assert set(listed) == found | {"hetevidence_gym"}
