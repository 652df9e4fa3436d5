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


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("core", set()),
        ("observers", {"core"}),
        ("people/mcmc", {"core", "people"}),
        ("people/reading", {"core", "people"}),
        ("people/fitting", {"core", "observers", "people"}),
        ("analyses", {"core", "observers", "people"}),
        ("figures", {"core", "analyses", "people"}),
    ],
)
def test_imports_inside_experiments_point_one_way(folder, allowed):
    names = (name.split(".") for name in imports(f"experiments/{folder}"))
    used = {name[2] for name in names if name[1:2] == ["experiments"]}
    assert used <= {folder, *allowed}


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix(OURS): path
        for folder in ("hetevidence_gym", "agents", "normative", "experiments")
        for path in (ROOT / folder).rglob("[!_]*.py")
    }
    needs = {}
    for name, path in paths.items():
        at_the_top = ast.parse(path.read_text("utf-8")).body
        modules = (each.module for each in at_the_top if isinstance(each, ast.ImportFrom))
        needs[name] = {each.removeprefix(OURS) for each in modules} & paths.keys()
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("agents.storage") < order.index("agents.a2c")


def test_evidence_does_not_import_the_task():
    assert not [name for name in imports("hetevidence_gym/evidence") if f"{OURS}task." in name]


def test_importing_the_package_sets_no_signal_handler():
    code = "import signal, hetevidence_gym.experiments.cli; print(signal.getsignal(signal.SIGINT))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "function _on_interrupt" not in printed and printed.strip()
