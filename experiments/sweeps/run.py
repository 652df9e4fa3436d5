"""One run: train a network, evaluate it both ways, and hand back its files."""

import hashlib
import json
import threading
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from hetevidence_gym.agents import RecurrentA2C, Settings
from hetevidence_gym.agents.callbacks import BatchCallback
from hetevidence_gym.agents.storage import agent_files
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.results import result_files
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import Files
from hetevidence_gym.task import Task

_TRAINING_SHARE = 0.9  # of a progress bar
# torch's random stream belongs to the process, so the threads of a Dask worker take turns.
_TURN = threading.Lock()


@dataclass(frozen=True)
class Run:
    """All that a result depends on."""

    task: Task
    preset: str
    settings: Settings
    steps: int | None  # replaces settings.episodes as the length of training
    seed: int
    trials: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"task": self.task.to_dict()}

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.to_dict(), sort_keys=True).encode()).hexdigest()


class _Progress(BatchCallback):
    def __init__(self, tell: Callable[[float], None]) -> None:
        super().__init__()
        self._tell, self._told = tell, 0.0

    def _on_rollout_end(self) -> None:
        done = _TRAINING_SHARE * min(1, self.locals["spent"] / self.locals["budget"])
        if done - self._told > 0.01:
            self._tell(done)
            self._told = done


def execute(run: Run, tell: Callable[[float], None] = lambda _: None) -> Files:
    """Touches no disk, so it runs the same wherever it is sent."""
    with _TURN, one_thread(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the agent")  # the score records unfinished trials
        optimum = solution_of(run.task)  # first, so that a task with none fails before training
        reference = {"accuracy": optimum.accuracy, "mean_samples": optimum.mean_samples}
        env = HetEvidenceEnv(**run.task.to_dict())
        settings = asdict(run.settings)
        model = RecurrentA2C("GruPolicy", env, preset=run.preset, seed=run.seed, **settings)
        model.learn(run.steps, _Progress(tell))
        sampled, greedy = (
            evaluate(model, run.task, run.trials, run.seed, greedy=mode, name="network")
            for mode in (False, True)
        )
    content = {
        "name": "network",
        "key": run.key,
        "run": run.to_dict(),
        "optimal": reference,
        "score": sampled.summary(),
        "greedy_score": greedy.summary(),
    }
    others = agent_files(model) | {"greedy_trials.csv": csv_bytes(greedy.trials)}
    return result_files(run.task, sampled.trials, content, others)
