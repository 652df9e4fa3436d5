"""One run on the suite: train on an env, play it, and put its regret on the scale.

On that scale 1 is the optimum, and 0 the best policy that sees nothing.
"""

import inspect
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np

from hetevidence_gym import __version__
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.evaluate import Evaluation, evaluate
from hetevidence_gym.experiments.core.play import Wrappers, native_vector_env, seeded, wrapped
from hetevidence_gym.experiments.core.processes import OnProgress
from hetevidence_gym.experiments.core.runs import SweepFolder
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.files import Files
from hetevidence_gym.formats import DamagedError, Format, Record, fingerprint
from hetevidence_gym.metering import metered
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.suite import SuiteEnv

# The 0 of these envs was once a learner that never sampled. This is that scale's length in ours.
_SHORTER_SCALES = {"learning-easy": 0.10242543627569738, "learning-hard": 0.20987706706717155}
_POINTS_ON_A_CURVE, _FEWEST_BLOCKS = 20, 100
# Meters and random streams belong to the process, so the threads of a Dask worker take turns.
_TURN = threading.Lock()
_RECORD = "score.json"
MakeAgent = Callable[..., Any]


def blind_values(task: AnyTask) -> Floats:
    """What each choice earns if it is always made at once. The suite's forced samples are free."""
    tracker, blank = task.tracker(), np.zeros(task.observation_space().shape, np.float32)
    choices, targets = np.ogrid[: task.actions.first_source, : len(task.target_names)]
    return np.dot(task.pay_for(choices, targets, 0), tracker.belief(tracker.initial(blank)))


def ends_of_the_scale(task: AnyTask) -> tuple[float, float]:
    return float(blind_values(task).max()), solution_of(task).value


def on_the_scale(result: Evaluation) -> tuple[float, float]:
    """The score, and its standard error."""
    blind, best = ends_of_the_scale(result.task)
    return 1 - result.regret / (best - blind), (result.regret_se or 0.0) / (best - blind)


def _from_version_1(record: Record) -> Record:
    """It had no budget, and counted no steps."""
    if share := _SHORTER_SCALES.get(record["env"]):
        record = record | {
            "score": 1 - share * (1 - record["score"]),
            "score_se": share * record["score_se"],
        }
    return record | {"budget": None, "steps": None, "longer": None, "curve": []}


FORMAT = Format("score", (_from_version_1,), sealed_from=1)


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
    steps: int
    trials: int
    wrappers: Wrappers
    greedy: bool
    patience: float
    code: str  # the checksum of the agent, its wrappers and how it is scored

    @property
    def key(self) -> str:
        return fingerprint({"env": self.env.id, "seed": self.seed, "code": self.code})


def budget_for(make_agent: MakeAgent, steps: int) -> dict[str, int]:
    return {"steps": steps} if "steps" in inspect.signature(make_agent).parameters else {}


def _training_env(run: SuiteRun) -> gym.Env:
    """With wrappers it has an id of its own, so that an env made from that id has them too."""
    if not run.wrappers:
        return gym.make(run.env.id)
    own_id, task = run.env.id.replace("Suite/", "Wrapped/"), run.env.task

    def scalar(**options: Any) -> gym.Env:
        return wrapped(HetEvidenceEnv(task, **options), run.wrappers)

    def vector(**options: Any) -> Any:
        num_envs = options.pop("num_envs")
        native = native_vector_env(task, run.wrappers, num_envs, **options)
        return native or gym.vector.SyncVectorEnv([scalar] * num_envs, **options)

    gym.registry.pop(own_id, None)
    gym.register(
        own_id, scalar, order_enforce=False, disable_env_checker=True, vector_entry_point=vector
    )
    return gym.make(own_id)


def _played(agent: Any, env: SuiteEnv, run: SuiteRun) -> Evaluation:
    trials = max(run.trials, _FEWEST_BLOCKS * env.task.trials_per_episode)
    options = {"greedy": run.greedy, "wrappers": run.wrappers, "patience": run.patience}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the (agent|wrappers)")  # the record has these
        return evaluate(agent, env.task, trials, run.seed, **options)  # type: ignore[arg-type]


def _scored(run: SuiteRun) -> Record:
    env, start = _training_env(run), time.perf_counter()
    steps_a_point = -(-run.steps // _POINTS_ON_A_CURVE)
    with seeded(None, run.seed), metered(run.env.task, steps_a_point) as meter:
        agent = run.make_agent(env, run.seed, **budget_for(run.make_agent, run.steps))
    seconds, result = time.perf_counter() - start, _played(agent, run.env, run)
    (score, error), (blind, best) = on_the_scale(result), ends_of_the_scale(run.env.task)
    longer, notes = None, result.notes
    if (other := run.env.longer) is not None:
        try:
            longer = on_the_scale(_played(agent, other, run))[0]
        except Exception as failure:  # it may be built for one length; that takes no score away
            notes.append(f"it cannot play a longer size: {type(failure).__name__}: {failure}")
    return {
        "env": run.env.name,
        "seed": run.seed,
        "score": score,
        "score_se": error,
        "regret": result.regret,
        "unfinished": result.unfinished,
        "seconds": seconds,
        "budget": run.steps,
        "steps": int(meter.steps),
        "longer": longer,
        "curve": [(steps, (earned - blind) / (best - blind)) for steps, earned in meter.curve()],
        "notes": notes,
    }


def execute(run: SuiteRun, _on_progress: OnProgress) -> Files:
    try:
        with _TURN, redirect_stdout(sys.stderr):  # stdout is for the result
            record = _scored(run)
    except SystemExit as error:
        raise RuntimeError(f"the agent called exit({error.code!r})") from None
    about = {"key": run.key, "code": run.code, "id": run.env.id, "version": __version__}
    return {_RECORD: FORMAT.encode(record | about)}
