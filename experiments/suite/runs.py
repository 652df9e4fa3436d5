"""One agent's folder of scores, and one run in it: train on an env, then play it."""

import sys
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym

from hetevidence_gym import __version__
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.play import Wrappers, seeded, wrapped
from hetevidence_gym.experiments.processes import OnProgress
from hetevidence_gym.experiments.suite.scale import on_the_scale
from hetevidence_gym.experiments.sweeps.folder import SweepFolder
from hetevidence_gym.files import Files
from hetevidence_gym.formats import DamagedError, Format, Record, fingerprint
from hetevidence_gym.suite import SuiteEnv

FORMAT = Format("score", sealed_from=1)
_RECORD = "score.json"
MakeAgent = Callable[[Any, int], Any]


class _Stored(NamedTuple):
    folder: Path
    record: Record


@dataclass(frozen=True)
class AgentFolder(SweepFolder):
    """Its title is the agent's name, and an entry's condition is the env's."""

    manifest_name: ClassVar[str] = "scores.json"

    @classmethod
    def all_in(cls, folder: Path) -> list[SweepFolder]:
        return [cls.open(path.parent) for path in sorted(folder.glob(f"*/{cls.manifest_name}"))]

    @staticmethod
    def open_run(folder: Path) -> _Stored:
        if not (path := folder / _RECORD).is_file():
            raise DamagedError(f"{path} is missing")
        return _Stored(folder, FORMAT.decode(path.read_bytes(), path))


def name_of(function: Any) -> str:
    if isinstance(function, partial):
        given = [*map(repr, function.args), *(f"{k}={v!r}" for k, v in function.keywords.items())]
        shown = ", ".join(given)  # an object's address would change the name in each process
        return name_of(function.func) + ("" if " at 0x" in shown else f"({shown[:60]})")
    return getattr(function, "__name__", type(function).__name__)


@dataclass(frozen=True)
class SuiteRun:
    make_agent: MakeAgent
    env: SuiteEnv
    seed: int
    trials: int
    wrappers: Wrappers
    greedy: bool
    patience: float
    code: str  # the checksum of the agent, its wrappers and how it is scored

    @property
    def key(self) -> str:
        return fingerprint({"env": self.env.id, "seed": self.seed, "code": self.code})


def _scored(run: SuiteRun) -> Record:
    env, start = wrapped(gym.make(run.env.id), run.wrappers), time.perf_counter()
    with seeded(None, run.seed):
        agent = run.make_agent(env, run.seed)
    seconds = time.perf_counter() - start
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the (agent|wrappers)")  # the record has these
        result = evaluate(
            agent,
            run.env.task,
            run.trials,
            run.seed,
            greedy=run.greedy,
            wrappers=run.wrappers,
            patience=run.patience,
        )
    score, error = on_the_scale(result)
    return {
        "env": run.env.name,
        "seed": run.seed,
        "score": score,
        "score_se": error,
        "regret": result.regret,
        "unfinished": result.unfinished,
        "seconds": seconds,
        "notes": result.notes,
    }


def execute(run: SuiteRun, _on_progress: OnProgress) -> Files:
    try:
        with redirect_stdout(sys.stderr):  # stdout is for the result
            record = _scored(run)
    except SystemExit as error:
        raise RuntimeError(f"the agent called exit({error.code!r})") from None
    about = {"key": run.key, "code": run.code, "id": run.env.id, "version": __version__}
    return {_RECORD: FORMAT.encode(record | about)}
