"""Copies of a network as it trains, each with its regret and its bound."""

import io
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.agents.callbacks import BatchCallback
from hetevidence_gym.agents.storage import write_archive
from hetevidence_gym.experiments.analyses.bounds import bound_by_step
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.results import CHECKPOINTS
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import Files

_TRIALS, _LAST_STEP = 10_000, 30


class Checkpoints(BatchCallback):
    """They come closer together early, when more changes. Training is the same without them."""

    model: Any

    def __init__(self, count: int, task: Any, seed: int) -> None:
        super().__init__()
        self._due, self._task, self._seed = list(np.linspace(0, 1, count + 1)[1:] ** 2), task, seed
        self._tables: list[pd.DataFrame] = []
        self._agents: Files = {}

    def _on_rollout_start(self) -> None:
        self._take(self.locals.get("spent", 0) / self.locals["budget"])

    def _on_training_end(self) -> None:
        self._take(1.0)

    def _take(self, done: float) -> None:
        if not self._due or done < self._due[0]:
            return
        self._due = [each for each in self._due if each > done]
        task, number, stored = self._task, len(self._tables) + 1, self.model.stored()
        score = evaluate(self.model, task, _TRIALS, self._seed)
        last = 9 if task.deadline is None else min(max(task.deadline - 1, 1), _LAST_STEP)
        bounds = bound_by_step(score.trials, task, last, flaws=False)
        table = bounds[["step", "bound_log10", "low", "high"]].assign(
            checkpoint=number,
            episodes=stored.episodes,
            regret=score.regret,
            regret_se=score.regret_se,
        )
        self._tables.append(table)
        write_archive(archive := io.BytesIO(), stored.files())
        self._agents[f"checkpoint-{number:03}.zip"] = archive.getvalue()

    def files(self) -> Files:
        return (
            self._agents | {CHECKPOINTS: csv_bytes(pd.concat(self._tables))} if self._tables else {}
        )
