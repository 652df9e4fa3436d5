"""One network for all the conditions of a design, stored as a sweep with a run for each."""

from dataclasses import asdict, replace
from pathlib import Path

from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.agents.callbacks import ShareDone
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.cues import Cues
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.processes import OnProgress
from hetevidence_gym.experiments.sweeps.folder import MANIFEST, Entry, SweepFolder
from hetevidence_gym.experiments.sweeps.run import Run
from hetevidence_gym.experiments.sweeps.training import TRAINING_SHARE, scored_files
from hetevidence_gym.files import Files
from hetevidence_gym.formats import fingerprint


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
