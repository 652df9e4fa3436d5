"""What a release wrote must open in every later one. Never regenerate these samples."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from hetevidence_gym import Task
from hetevidence_gym.agents import load_agent
from hetevidence_gym.experiments import analyses, report
from hetevidence_gym.experiments.cli import main

STORED = Path(__file__).parent / "stored" / "version-1"


@pytest.mark.parametrize("source", ["agent.zip", "sweep/runs/*seed0*"])
def test_an_agent_acts_as_it_did(source):
    agent = load_agent(next(STORED.glob(source)))
    trials = pd.read_csv(next(STORED.glob("sweep/runs/*seed0*/trials.csv")))
    steps, then = analyses.replay(agent, trials[:5], agent.task), pd.read_csv(STORED / "steps.csv")
    assert agent.task == Task(deadline=4)
    assert steps[then.columns].to_numpy() == pytest.approx(then.to_numpy(), abs=1e-5)


def test_a_sweep_counts_as_finished_and_gives_its_report(tmp_path, capsys):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    assert main(["sweep", str(STORED / "sweep.toml"), "--out", str(folder)]) == 0
    assert "2 runs finished, 0 to do" in capsys.readouterr().err
    assert "95% across seeds" in report(folder).read_text("utf-8")


def test_a_fit_gives_its_report(tmp_path):
    folder = shutil.copytree(STORED / "fit", tmp_path / "fit")
    best = json.loads((folder / "result.json").read_text())["fit"]["best_model"]
    assert f"the {best} model fits best" in report(folder).read_text("utf-8")
