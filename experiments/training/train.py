"""Carrying out a run: train a network, evaluate it both ways, and hand back its files."""

import io
import threading
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.agents.callbacks import BatchCallback, ShareDone
from hetevidence_gym.agents.storage import write_archive
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.cues import Cues
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.analyses.bounds import bound_by_step
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.processes import OnProgress, ignore_progress
from hetevidence_gym.experiments.core.results import CHECKPOINTS, result_files
from hetevidence_gym.experiments.core.runs import MANIFEST, Entry, SweepFolder
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.training.plan import Run
from hetevidence_gym.files import Files
from hetevidence_gym.formats import fingerprint

_TRIALS, _LAST_STEP = 10_000, 30
TRAINING_SHARE = 0.9  # of a progress bar
# torch's random stream belongs to the process, so the threads of a Dask worker take turns.
_TURN = threading.Lock()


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


def trained_files(run: Run, on_progress: OnProgress = ignore_progress) -> Files:
    """Touches no disk, so it runs the same wherever it is sent."""
    with _TURN, one_thread(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the agent")  # the score records unfinished trials
        solution_of(run.task)  # first, so that a task with no optimum fails before training
        env, settings = HetEvidenceEnv(task=run.task), asdict(run.settings)
        model = RecurrentA2C("GruPolicy", env, preset=run.preset, seed=run.seed, **settings)
        checkpoints = Checkpoints(run.checkpoints, run.task, run.seed)
        model.learn(run.steps, [ShareDone(on_progress, TRAINING_SHARE), checkpoints])
        return scored_files(model, run, run.key, checkpoints.files())


def scored_files(model: RecurrentA2C, run: Run, key: str, others: Files | None = None) -> Files:
    sampled, greedy = (
        evaluate(model, run.task, run.trials, run.seed, greedy=mode, name="network")
        for mode in (False, True)
    )
    content = {
        "name": "network",
        "key": key,
        "run": run.to_dict(),
        "optimal": solution_of(run.task).exact_scores,
        "score": sampled.summary(),
        "greedy_score": greedy.summary(),
    }
    files = model.stored().files() | {"greedy_trials.csv": csv_bytes(greedy.trials)}
    return result_files(run.task, sampled.trials, content, files | (others or {}))


def execute_cued(cues: Cues, run: Run, title: str, on_progress: OnProgress) -> Files:
    """The cued agent's own files, and under `runs/` its `for_condition` for each condition."""
    for task in cues.conditions.values():
        solution_of(task)  # so that a task with no optimum fails before training
    with one_thread():
        env, settings = HetEvidenceEnv(cues), asdict(run.settings)
        model = RecurrentA2C("GruPolicy", env, preset=run.preset, seed=run.seed, **settings)
        model.learn(run.steps, ShareDone(on_progress, TRAINING_SHARE))
        files, entries = model.stored().files(), []
        for name, task in cues.conditions.items():
            own = replace(run, task=task)
            entries.append(Entry(name, run.seed, fingerprint({"run": own.key, **cues.to_dict()})))
            result = scored_files(model.for_condition(name), own, entries[-1].key)
            files |= {f"runs/{entries[-1].folder_name}/{k}": each for k, each in result.items()}
    return files | {MANIFEST: SweepFolder(Path(), title, entries).manifest()}
