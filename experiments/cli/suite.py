"""`score` and `demonstrations`."""

import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.cli.flags import (
    NO_FLAGS,
    Design,
    Json,
    Scheduler,
    TaskFlags,
    Workers,
)
from hetevidence_gym.experiments.cli.output import print_json, print_table, reserve
from hetevidence_gym.progress import messages


def _imported(address: str) -> Any:
    """From `module:name`, or `path/to/file.py:name`."""
    module, _, name = address.rpartition(":")
    folder = Path()
    if module.endswith(".py"):
        folder, module = Path(module).parent, Path(module).stem
    sys.path.insert(0, str(folder.resolve()))
    try:
        return pkgutil.resolve_name(f"{module}:{name}")
    except Exception as error:  # the module is the user's, and may raise anything
        raise InputError(f"cannot load {address}: {type(error).__name__}: {error}") from None


def score(
    agent: str,
    *,
    out: Path,
    name: str | None = None,
    only: str | None = None,
    quick: bool = False,
    steps: int | None = None,
    seeds: int | None = None,
    seed: int = 0,
    trials: int | None = None,
    wrappers: Annotated[list[str] | None, Parameter(name="--wrapper")] = None,
    greedy: bool = False,
    patience: float = 30.0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> int:
    """Train and score any agent on the suite, beside stored baselines.

    Args:
        agent: module:function, which gets an env and a seed and returns a trained agent. Or one of
            no-memory, four-frames, gru, lstm, ours, recurrent-ppo, ppo, foil, optimal and blind.
        out: Where the scores and the page go. The same command again does only what is missing.
            Several agents can share it.
        name: The agent's name on the page.
        only: Envs, abilities or levels, as in timing,delay-32.
        quick: A fifth of the standard budget, one seed, and 500 trials.
        steps: The budget of training, for each env and seed; by default a million.
        seeds: How many times to train on each env; by default 3.
        seed: The first of those seeds.
        trials: How many trials to score each run on; by default 2,000.
        wrappers: One of ours, such as SufficientState, or module:class. Repeatable.
        greedy: Take the likeliest action instead of sampling one.
        patience: Seconds to wait for one action.
    """
    from hetevidence_gym.experiments.training.suite.score import score as run_suite

    scores = run_suite(
        _imported(agent) if ":" in agent else agent,
        out,
        name=name or agent,
        only=None if only is None else only.replace(",", " ").split(),
        quick=quick,
        steps=steps,
        seeds=seeds,
        seed=seed,
        trials=trials,
        wrappers=[
            _imported(each if ":" in each else f"hetevidence_gym.wrappers:{each}")
            for each in wrappers or ()
        ],
        greedy=greedy,
        patience=patience,
        workers=workers,
        scheduler=scheduler,
    )
    if as_json:
        print_json({"scores": scores.table, "overall": scores.overall, "failed": scores.failures})
    else:
        print_table(scores.by_agent())
        print()
        print_table(scores.overall, digits=2)
        print("", *scores.verdict, sep="\n")
    messages.print(f"Wrote {out / 'report.html'}")
    return int((scores.failures["agent"] == (name or agent)).any())


def demonstrations(
    *,
    out: Path,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    condition: str | None = None,
    trials: int = 10_000,
    seed: int = 0,
) -> None:
    """Write the optimum's observations, actions, values and beliefs, for training by imitation.

    Args:
        out: A new .npz file.
        condition: Which of the design's conditions.
        trials: How many trials to play.
        seed: Fixes the run.
    """
    task = flags.one_condition(design, condition)
    reserve(out)
    from hetevidence_gym.experiments.training.demonstrations import demonstrations as play

    data = play(task, trials, seed)
    data.save(out)
    messages.print(f"Wrote {data.mask.sum():,} steps of {len(data.mask):,} episodes to {out}")
