"""Plants one fault at a time in a copy of the source, and lists those that no test notices.

cosmic-ray makes the faults. To keep the hour short, each is tried only against the tests that run
its line, the quickest first, until one fails or `--seconds` have been spent. A fault that a slower
test would have caught therefore counts as missed.
"""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent
WORK = ROOT / "build" / "mutate"
PACKAGES = ("hetevidence_gym", "agents", "normative", "experiments")
AREAS = {
    "env": ["hetevidence_gym/**/*.py"],
    "solver": ["normative/*.py"],
    "scoring": [
        "experiments/core/scoring.py",
        "experiments/core/play.py",
        "experiments/core/evaluate.py",
    ],
    "analyses": ["experiments/analyses/*.py"],
    "sentences": ["experiments/reports/findings.py"],
}
# Swaps that a person might make. Most others, such as + for <<, only raise a TypeError.
SLIPS = {
    *("Add_Sub", "Sub_Add", "Mul_Div", "Div_Mul", "BitAnd_BitOr", "BitOr_BitAnd", "FloorDiv_Mul"),
    *("Lt_GtE", "Gt_LtE", "LtE_Gt", "GtE_Lt", "Lt_LtE", "Gt_GtE", "LtE_Lt", "GtE_Gt"),
    *("Eq_NotEq", "NotEq_Eq", "Is_IsNot", "IsNot_Is", "Delete_USub", "Delete_Not", "Delete_Invert"),
    *("AddNot", "ReplaceTrueWithFalse", "ReplaceFalseWithTrue", "NumberReplacer"),
    *("ReplaceAndWithOr", "ReplaceOrWithAnd", "ZeroIterationForLoop"),
}


def measure_tests(workers, files):
    """Which tests run each line, and how long each takes. It adds to what is known."""
    WORK.mkdir(parents=True, exist_ok=True)
    times = WORK / f"times-{time.time_ns()}.xml"
    covered = [f"--cov={name}" for name in ("hetevidence_gym", "normative", "experiments")]
    options = ["--cov-context=test", "--cov-report=", "--cov-append", f"--junitxml={times}"]
    options += ["-m", "not long", *files]
    command = [sys.executable, "-m", "pytest", "-n", str(workers), "--dist", "worksteal"]
    environment = os.environ | {"COVERAGE_FILE": str(WORK / "coverage")}
    subprocess.run([*command, *covered, *options], cwd=ROOT, env=environment, check=True)


def seconds_by_test():
    return {
        f"{case.get('classname').replace('.', '/')}.py::{case.get('name')}": float(case.get("time"))
        for times in sorted(WORK.glob("times-*.xml"))
        for case in ElementTree.parse(times).iter("testcase")
        if len(case) == 0  # neither failed nor skipped
    }


def possible_faults(path):
    from cosmic_ray import plugins
    from cosmic_ray.ast import ast_nodes, get_ast_from_path

    nodes = list(ast_nodes(get_ast_from_path(path)))
    for name in sorted(plugins.operator_names()):
        if name.removeprefix("core/").split("Operator_")[-1] not in SLIPS:
            continue
        operator = plugins.get_operator(name)()
        places = [(node, start) for node in nodes for start, _ in operator.mutation_positions(node)]
        for occurrence, (node, (line, _)) in enumerate(places):
            if not is_in_a_signature(node):
                yield {"path": path, "line": line, "operator": name, "occurrence": occurrence}


def is_in_a_signature(node):
    if node.parent.type == "parameters":  # the * before keyword arguments
        return True
    while (parent := node.parent) is not None:
        follows = getattr(node.get_previous_sibling(), "value", None)
        if follows == "->" or (follows == ":" and parent.type in ("tfpdef", "annassign")):
            return True
        node = parent
    return False


def sample(count, seed, areas):
    """As many from each area, each with its source and the tests to try."""
    from cosmic_ray import plugins
    from cosmic_ray.mutating import mutate_code
    from coverage import CoverageData

    (coverage := CoverageData(WORK / "coverage")).read()
    seconds = seconds_by_test()
    for area in areas:
        rng = random.Random(f"{area} {seed}")
        paths = sorted(path for pattern in AREAS[area] for path in ROOT.glob(pattern))
        faults = [fault for path in paths for fault in possible_faults(path)]
        for fault in rng.sample(faults, count // len(AREAS)):
            path, operator = fault["path"], plugins.get_operator(fault["operator"])()
            source = mutate_code(path.read_text("utf-8"), operator, fault["occurrence"])
            by_line = coverage.contexts_by_lineno(str(path))
            yield {
                "area": area,
                "place": f"{path.relative_to(ROOT)}:{fault['line']}",
                "was": path.read_text("utf-8").splitlines()[fault["line"] - 1].strip(),
                "now": source.splitlines()[fault["line"] - 1].strip(),
                "source": source,
                "tests": tests_to_try(by_line, fault["line"], seconds),
            }


def tests_to_try(by_line, line, seconds):
    """Each test function's quickest case comes before any function's second."""
    contexts = set(by_line.get(line, ()))
    if not contexts or "" in contexts:  # it ran at import, so any test of its file may use it
        contexts = set().union(*by_line.values())
    tests = {context.rpartition("|")[0] for context in contexts}
    # A shared fixture runs under the first test that uses it, but serves its whole file.
    sharing = {each.partition("::")[0] for each in contexts if each.endswith("|setup")}
    tests |= {test for test in seconds if test.partition("::")[0] in sharing}
    # A test that looks quick may wait for a fixture, which its file's other tests paid for.
    by_file = defaultdict(list)
    for test, taken in seconds.items():
        by_file[test.partition("::")[0]].append(taken)
    waits = {name: statistics.mean(each) for name, each in by_file.items()}
    cases, cost = Counter(), {}
    for test in sorted(tests & seconds.keys(), key=lambda test: (seconds[test], test)):
        cases[function := test.partition("[")[0]] += 1
        cost[test] = (seconds[test] + 0.02) * cases[function] + waits[test.partition("::")[0]]
    return sorted(cost, key=cost.get)


class InOrder:
    """A pytest plugin that runs only these tests, and starts none after the time is up."""

    def __init__(self, tests, seconds):
        self._rank, self._left = {test: rank for rank, test in enumerate(tests)}, seconds
        self._usual = seconds_by_test()

    def pytest_runtest_setup(self):
        """A slow fixture only uses up the time."""
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        signal.alarm(int(self._left) + 3)

    def pytest_runtest_call(self, item):
        """A fault that makes a test hang is noticed."""
        if self._usual[item.nodeid] > 2 * self._left + 3:
            os._exit(0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60 + 5 * int(self._usual[item.nodeid]))

    def pytest_collection_modifyitems(self, items):
        kept = (item for item in items if item.nodeid in self._rank)
        items[:] = sorted(kept, key=lambda item: self._rank[item.nodeid])

    def pytest_runtest_logreport(self, report):
        import pytest

        self._left -= report.duration
        if self._left < 0 and report.when == "teardown":
            pytest.exit("out of time", 0)


def prepare_worker(scratch):
    """A copy of the checkout. The slow libraries load once, and each fault runs in a fork."""
    copy = Path(tempfile.mkdtemp(dir=scratch))
    for name in (*PACKAGES, "tests", "docs", "examples"):
        shutil.copytree(ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "CONTRIBUTING.md"):
        shutil.copy(ROOT / name, copy)
    (copy / ".venv").symlink_to(ROOT / ".venv")
    for name in PACKAGES[1:]:
        (copy / "hetevidence_gym" / name).symlink_to(copy / name)
    os.chdir(copy)
    sys.path.insert(0, str(copy))
    os.environ.update(PYTHONPATH=str(copy), OMP_NUM_THREADS="1", PYTHONDONTWRITEBYTECODE="1")
    sys.dont_write_bytecode = True
    slow = "numba sb3_contrib torch._dynamo matplotlib.figure pandas pyarrow.compute scipy.stats"
    for name in (*slow.split(), "scipy.signal", "hypothesis.strategies", "pytest", "cyclopts"):
        __import__(name)


def is_noticed(fault, seconds, quiet=True):
    import pytest

    if not fault["tests"]:
        return False
    path = Path(fault["place"].partition(":")[0])
    original = path.read_bytes()
    path.write_text(fault["source"], "utf-8")
    if (child := os.fork()) == 0:
        os.setsid()
        signal.alarm(120)
        for stream in (1, 2) if quiet else ():
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        files = sorted({test.partition("::")[0] for test in fault["tests"]})
        options = [
            "-x",
            "-q",
            "--tb=no" if quiet else "--tb=short",
            "--assert=plain",
            "--hypothesis-profile=unshrunk",
        ]
        plugin = InOrder(fault["tests"], seconds)
        os._exit(pytest.main([*options, "-p", "no:cacheprovider", *files], [plugin]))
    _, status = os.waitpid(child, 0)
    with suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)  # any workers that its tests left
    path.write_bytes(original)
    return status != 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=20, help="of tests, for each fault")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--areas", nargs="+", choices=list(AREAS), default=list(AREAS))
    parser.add_argument(
        "--reuse",
        nargs="*",
        metavar="FILE",
        help="keep the map of tests, and add these files to it",
    )
    given = parser.parse_args()
    if given.reuse is None:
        shutil.rmtree(WORK, ignore_errors=True)
    if given.reuse != []:
        measure_tests(given.workers, given.reuse or [])
    faults, noticed = list(sample(given.count, given.seed, given.areas)), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(given.workers, initializer=prepare_worker, initargs=[scratch]) as pool,
    ):
        trying = partial(is_noticed, seconds=given.seconds)
        unchanged = faults[0] | {
            "source": (ROOT / faults[0]["place"].partition(":")[0]).read_text()
        }
        if pool.submit(trying, unchanged, quiet=False).result():
            sys.exit("the tests fail in the copy without any fault")
        for fault, caught in zip(faults, pool.map(trying, faults), strict=True):
            noticed[fault["area"]].append(caught)
            if not caught:
                print(f"{fault['place']}\n  - {fault['was']}\n  + {fault['now']}", flush=True)
    print(json.dumps({area: f"{sum(each)} of {len(each)}" for area, each in noticed.items()}))


if __name__ == "__main__":
    main()
