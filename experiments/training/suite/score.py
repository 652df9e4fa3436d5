"""`score`: train and play anyone's agent on every env of the suite."""

import inspect
import itertools
import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hetevidence_gym.checks import (
    InputError,
    flag,
    is_list,
    known_keys,
    path_value,
    real,
    seed_value,
    whole,
)
from hetevidence_gym.experiments.core.evaluate import MAX_TRIALS
from hetevidence_gym.experiments.core.play import Wrappers, checked_wrappers
from hetevidence_gym.experiments.core.processes import MAX_WORKERS, available_cores
from hetevidence_gym.experiments.core.runs import Entry, finish_runs
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.reports.suite import failure_lines, write_page
from hetevidence_gym.experiments.training.suite.entrants import BUILT_IN
from hetevidence_gym.experiments.training.suite.identity import identity_of
from hetevidence_gym.experiments.training.suite.runs import (
    AgentFolder,
    MakeAgent,
    SuiteRun,
    budget_for,
    execute,
    name_of,
)
from hetevidence_gym.experiments.training.suite.scores import FAILURES, Scores
from hetevidence_gym.files import write_file
from hetevidence_gym.formats import DamagedError, fingerprint
from hetevidence_gym.progress import messages
from hetevidence_gym.suite import ABILITIES, ENVS, EXTRA_ENVS, LEVELS, SuiteEnv

MAX_SEEDS, MAX_STEPS = 100, 10**12
STANDARD = {"steps": 1_000_000, "seeds": 3, "trials": 2_000}
QUICK = {"steps": 200_000, "seeds": 1, "trials": 500}


def _chosen(only: Sequence[str] | str | None) -> list[SuiteEnv]:
    names = [only] if isinstance(only, str) else only
    if names is None:
        return list(ENVS.values())
    if not is_list(names) or not len(names):
        raise InputError(f"only must list envs, abilities or levels, got {only!r}")
    known_keys("env, ability or level", names, [*ABILITIES, *LEVELS, *ENVS, *EXTRA_ENVS])
    sized = [env for env in ENVS.values() if {env.name, env.ability, env.level} & set(names)]
    return sized + [env for env in EXTRA_ENVS.values() if env.name in names]


def _folder_for(name: str, identity: str, out: Path) -> Path:
    others = (each.name for each in out.glob("[!.]*"))
    holds_scores = any(out.glob(f"*/{AgentFolder.manifest_name}"))
    if out.is_file() or (any(others) and not holds_scores):
        raise InputError(f"{out} already holds other results or files; choose a new folder")
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return out / f"{slug or 'agent'}-{fingerprint({name: identity})[:12]}"


def _rename_namesakes(own: AgentFolder) -> None:
    """Whatever else was scored under this name is kept, and says that it came earlier."""
    folders = AgentFolder.all_in(own.path.parent)
    titles = (f"{own.title} (earlier {number})" for number in itertools.count(1))
    free = (title for title in titles if all(title != each.title for each in folders))
    for other in (each for each in folders if each.title == own.title and each.path != own.path):
        with (renamed := replace(other, title=next(free))).claimed():
            messages.print(
                f"note: {own.title} is not known to be the agent that was scored here before, so "
                f"it is scored afresh. The other's scores are kept as {renamed.title!r}"
            )


def _finished_in(path: Path) -> list[Entry]:
    with suppress(DamagedError):
        return [entry for entry, _ in AgentFolder.open(path).survey()[0]]
    return []


def score(
    make_agent: MakeAgent | str,
    out: str | Path | None = None,
    *,
    name: str | None = None,
    only: Sequence[str] | str | None = None,
    quick: bool = False,
    steps: int | None = None,
    seeds: int | None = None,
    seed: int = 0,
    trials: int | None = None,
    wrappers: Wrappers = (),
    greedy: bool = False,
    patience: float = 30.0,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Scores:
    """Score an agent on the suite. One that fails on an env keeps its scores on the others.

    Returns the `Scores` of every agent in `out`, with this one first, as in
    `score("optimal", only="timing").table`.

    Args:
        make_agent: Gets a Gymnasium env and a seed, and returns a trained agent, as `evaluate`
            takes it. If it has the argument `steps`, that is its budget. Or the name of a
            baseline, such as gru; docs/suite.md lists them.
        out: A folder for the scores and `report.html`. The same call again does only what is
            missing. Other agents can share it.
        name: By default, the function's. Another agent that had this name is marked as earlier.
        only: Names of envs, abilities or levels.
        quick: A fifth of the standard budget, one seed, and 500 trials.
        steps: The budget of training, for each env and seed; by default a million.
        seeds: How many times to train on each env; by default 3.
        seed: The first of those seeds.
        trials: How many to score each run on; by default 2,000.
        wrappers: Put around the env, in training and in scoring.
        greedy: Take the likeliest action instead of sampling one.
        patience: Seconds to wait for one action. Training may take as long as it likes.
        workers: Processes to use; one a core by default.
        scheduler: Run on the Dask scheduler at this address.
    """
    checked_wrappers(wrappers)
    if isinstance(make_agent, str):
        known_keys("agent", [make_agent], BUILT_IN)
        name, (make_agent, own) = name or make_agent, BUILT_IN[make_agent]
        wrappers = [*own, *wrappers]
    try:
        inspect.signature(make_agent).bind("env", "seed", **budget_for(make_agent, 1))
    except (TypeError, ValueError):
        raise InputError(
            f"make_agent must be a function of (env, seed), got {make_agent!r}"
        ) from None
    name, first = str(name or name_of(make_agent)), seed_value(seed)
    given = {"steps": steps, "seeds": seeds, "trials": trials}
    sizes = (QUICK if flag("quick", quick) else STANDARD) | {
        key: each for key, each in given.items() if each is not None
    }
    steps = whole("steps", sizes["steps"], 1, MAX_STEPS)
    trials = whole("trials", sizes["trials"], 100, MAX_TRIALS)
    patience = real("patience", patience, 0.01, 1e6)
    workers = available_cores() if workers is None else whole("workers", workers, 1, MAX_WORKERS)
    code = identity_of(make_agent, list(wrappers), steps, trials, greedy)
    runs = [
        SuiteRun(make_agent, env, each, steps, trials, wrappers, greedy, patience, code)
        for env in _chosen(only)
        for each in range(first, first + whole("seeds", sizes["seeds"], 1, MAX_SEEDS))
    ]
    by_entry = {Entry(run.env.name, run.seed, run.key): run for run in runs}
    with ExitStack() as stack:
        shared = path_value("out", out or stack.enter_context(tempfile.TemporaryDirectory()))
        path = _folder_for(name, code, shared)
        folder = AgentFolder(path, name, list(dict.fromkeys([*by_entry, *_finished_in(path)])))
        with folder.claimed():
            _rename_namesakes(folder)
            failed = finish_runs(folder, by_entry, execute, workers, scheduler, messages, False)
            errors = pd.DataFrame({"run": map(str, failed), "error": failed.values()}, dtype=str)
            write_file(folder.path / FAILURES, csv_bytes(errors))
        scores = Scores.load(shared, first=name)
        if out is not None:
            write_file(shared / "runs.csv", csv_bytes(scores.runs))
            write_file(shared / "scores.csv", csv_bytes(scores.table))
            write_file(shared / "curves.csv", csv_bytes(scores.curves))
            write_page(scores, shared)
    for line in failure_lines(scores):
        messages.print(f"error: {line}")
    return scores
