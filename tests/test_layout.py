import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OURS = "hetevidence_gym."
LEARNING = {"torch", "stable_baselines3", "sb3_contrib"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports(folder):
    return [name for path in (ROOT / folder).rglob("*.py") for name in imports_of(path)]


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
    inner = ("active", "blocks", "evidence")
    assert set(listed) == found | {"hetevidence_gym"} | {OURS + name for name in inner}


# Each may import those before it.
LAYERS = [
    {"processes", "inference", "trials", "reading", "examples"},
    {"evaluation"},
    {"observers"},
    {"fitting"},
    {"analyses", "planning", "browser"},
    {"figures", "sweeps"},
    {"reports"},
    {"suite"},
    {"cli"},
]


def test_imports_inside_experiments_point_one_way():
    rank = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    for folder in (each.parent for each in ROOT.glob("experiments/*/__init__.py")):
        names = (name.split(".") for name in imports(folder))
        used = {name[2] for name in names if name[1:2] == ["experiments"]} & rank.keys()
        assert {name for name in used if rank[name] > rank[folder.name]} == set(), folder.name


def test_no_modules_of_the_agent_import_each_other_in_a_circle():
    needs = {
        path.stem: {name.split(".")[2] for name in imports_of(path) if f"{OURS}agents." in name}
        for path in ROOT.glob("agents/[!_]*.py")
    }
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("storage") < order.index("a2c")


def test_evidence_does_not_import_the_task():
    assert not [name for name in imports("hetevidence_gym/evidence") if f"{OURS}task." in name]


def test_importing_the_package_sets_no_signal_handler():
    code = "import signal, hetevidence_gym.experiments.cli; print(signal.getsignal(signal.SIGINT))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "function _on_interrupt" not in printed and printed.strip()
