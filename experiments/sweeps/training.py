"""Carrying out a run: train a network, evaluate it both ways, and hand back its files."""

import threading
import warnings
from dataclasses import asdict

from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.agents.callbacks import ShareDone
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.results import result_files
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress
from hetevidence_gym.experiments.sweeps.checkpoints import Checkpoints
from hetevidence_gym.experiments.sweeps.run import Run
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import Files

TRAINING_SHARE = 0.9  # of a progress bar
# torch's random stream belongs to the process, so the threads of a Dask worker take turns.
_TURN = threading.Lock()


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
