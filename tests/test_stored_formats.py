"""What a release wrote must open in every later one. Never regenerate these samples."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import load_agent
from hetevidence_gym.experiments import Fit, Scores, analyses, demonstrations, report
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.core.results import Result
from hetevidence_gym.experiments.core.runs import RecordFolder
from hetevidence_gym.experiments.people.reading.collected import read_collected
from hetevidence_gym.experiments.training.plan import make_run
from hetevidence_gym.formats import DamagedError, Format

pytestmark = pytest.mark.usefixtures("brief_fits")

STORED = Path(__file__).parent / "stored" / "version-1"


@pytest.mark.parametrize("source", ["agent.zip", "sweep/runs/*seed0*"])
def test_an_agent_acts_as_it_did(source):
    agent = load_agent(next(STORED.glob(source)))
    trials = pd.read_csv(next(STORED.glob("sweep/runs/*seed0*/trials.csv")))
    steps, then = analyses.replay(agent, trials[:5], agent.task), pd.read_csv(STORED / "steps.csv")
    assert agent.task == Task(deadline=4)
    assert steps[then.columns].to_numpy() == pytest.approx(then.to_numpy(), abs=1e-5)


def test_a_sweep_counts_as_finished(tmp_path, capsys):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    assert main(["sweep", str(STORED / "sweep.toml"), "--out", str(folder)]) == 0
    assert "2 runs finished, 0 to do" in capsys.readouterr().err


def test_a_fit_gives_its_report(tmp_path):
    folder = shutil.copytree(STORED / "fit", tmp_path / "fit")
    best = json.loads((folder / "result.json").read_text())["fit"]["best_model"]
    assert f"The best model is {best}" in report(folder).read_text("utf-8")


def test_a_half_done_sweep_is_finished_with_the_defaults_it_began_with(tmp_path, capsys):
    folder = shutil.copytree(STORED / "half-done", tmp_path / "sweep")
    before = {path: path.read_bytes() for path in folder.glob("runs/*/*")}
    listed = json.loads((folder / "sweep.json").read_text())["runs"]
    assert main(["sweep", str(STORED / "half-done.toml"), "--out", str(folder)]) == 0
    said = capsys.readouterr().err
    assert "2 runs finished, 2 to do" in said
    assert "earlier release's defaults (adam_beta2 0.99, barrier_coef 0, " in said
    assert all(path.read_bytes() == content for path, content in before.items())
    assert json.loads((folder / "sweep.json").read_text())["runs"] == listed
    for condition in ("default", "study"):
        old, new = (load_agent(each).settings for each in sorted(folder.glob(f"runs/{condition}*")))
        assert old == new
    assert len(pd.read_csv(folder / "runs.csv")) == 4


def test_a_later_field_changes_a_key_only_when_it_is_used():
    @dataclass(frozen=True)
    class LaterTask(Task):
        novelty: float = 0.0

    plain, unused, used = (
        make_run(task, {}, 0, 100).key for task in (Task(), LaterTask(), LaterTask(novelty=1))
    )
    assert plain == unused != used
    assert plain != make_run(Task(), {}, 0, 100, release="0.1.0").key


def test_upgraders_run_in_a_chain():
    first = Format("x")
    third = Format("x", (lambda r: r | {"n": r["n"] + 1}, lambda r: r | {"n": r["n"] * 10}))
    second = Format("x", third.upgraders[:1])
    read = [third.decode(each.encode({"n": 1}), "here")["n"] for each in (first, second, third)]
    assert read == [20, 10, 1]
    with pytest.raises(InputError, match="upgrade hetevidence-gym"):
        first.decode(third.encode({}), "here")


def test_a_misshapen_record_with_no_checksum_is_named(tmp_path):
    folder = shutil.copytree(next(STORED.glob("sweep/runs/*seed0*")), tmp_path / "run")
    record = json.loads((folder / "result.json").read_text()) | {"sha256": 3}
    (folder / "result.json").write_text(json.dumps(record))
    with pytest.raises(DamagedError, match=r"result\.json"):
        Result.open(folder)


@pytest.mark.parametrize(("kind", "table"), [("active", "references"), ("blocks", "positions")])
def test_solve_still_writes_all_that_it_did_for_other_kinds_of_task(kind, table, tmp_path):
    stored = STORED.parent / "version-4"
    folders = stored / f"{kind}-solution", tmp_path / "now"
    assert main(["solve", "--design", str(stored / f"{kind}.toml"), "--out", str(folders[1])]) == 0
    then, now = (json.loads((each / "solution.json").read_text()) for each in folders)
    assert then.keys() <= now.keys()
    assert (now["task"], now["value"]) == (then["task"], pytest.approx(then["value"]))
    then, now = (pd.read_csv(each / f"{table}.csv") for each in folders)
    pd.testing.assert_frame_equal(now[then.columns], then)


def test_demonstrations_still_hold_all_that_they_did(tmp_path):
    demonstrations(Task(deadline=2), 5).save(tmp_path / "now.npz")
    then, now = (
        np.load(STORED.parent / "version-4/demonstrations.npz"),
        np.load(tmp_path / "now.npz"),
    )
    for name, array in then.items():
        assert (now[name].dtype, now[name].shape[2:]) == (array.dtype, array.shape[2:])
    assert now["action_values"][0, 0] == pytest.approx(then["action_values"][0, 0])


def test_a_sweep_of_version_4_agents_counts_as_finished(tmp_path, capsys):
    stored = STORED.parent / "version-4"
    folder = shutil.copytree(stored / "sweep", tmp_path / "sweep")
    assert main(["sweep", str(stored / "sweep.toml"), "--out", str(folder)]) == 0
    assert "1 runs finished, 0 to do" in capsys.readouterr().err


def test_solve_still_writes_all_that_it_did(tmp_path):
    assert main(["solve", "--deadline", "3", "--out", str(tmp_path / "now")]) == 0
    folders = STORED / "solution", tmp_path / "now"
    then, now = (json.loads((each / "solution.json").read_text()) for each in folders)
    assert Task.from_dict(then.pop("task")) == Task.from_dict(now["task"])
    assert all(now[key] == pytest.approx(value) for key, value in then.items())
    then, now = (pd.read_csv(each / "bounds.csv") for each in folders)
    pd.testing.assert_frame_equal(now[then.columns], then)


def test_version_2_opens_whole(tmp_path, capsys):
    stored = shutil.copytree(STORED.parent / "version-2", tmp_path / "stored")
    assert main(["sweep", str(stored / "sweep.toml"), "--out", str(stored / "sweep")]) == 0
    assert "1 runs finished, 0 to do" in capsys.readouterr().err
    assert load_agent(next(stored.glob("sweep/runs/*"))).settings.exploring_share == 0.5
    then = pd.read_csv(stored / "fit/effects.csv")["estimate"][1]
    assert f"{then:.3g}" in report(stored / "fit").read_text("utf-8")


def test_version_3_and_the_formats_that_came_with_it_open_whole(tmp_path):
    stored = shutil.copytree(STORED.parent / "version-3", tmp_path / "stored")
    agent = load_agent(stored / "cued.zip").for_condition("b")
    trial = pd.DataFrame({"stimuli": ["0 7 5"], "samples": [3], "choice": ["B"]})
    then = pd.read_csv(stored / "steps.csv")
    steps = analyses.replay(agent, trial, agent.task)
    assert steps[then.columns].to_numpy() == pytest.approx(then.to_numpy(), abs=1e-5)

    collected = read_collected(stored / "experiment")
    assert collected.trials[["samples", "choice", "points"]].round().to_numpy().tolist() == [
        [9, "A", 91],
        [4, "B", 84],
    ]
    assert "4 subjects with 10 trials" in report(stored / "power").read_text("utf-8")
    finished, lacking = RecordFolder.open(stored / "power").survey()
    assert (len(finished), lacking) == (2, {})


def test_a_fit_with_a_posterior_opens_whole(tmp_path):
    stored = shutil.copytree(STORED.parent / "version-4" / "fit", tmp_path / "fit")
    fall = pd.read_csv(stored / "bound.csv").set_index("change").loc["late_fall"]
    assert f"falls late in a trial, by {fall['estimate']:.2g}" in report(stored).read_text("utf-8")
    loaded = Fit.load(stored)
    assert set(loaded.draws()["model"]) == {"constant"}
    (then,) = pd.read_csv(stored / "models.csv")["log_likelihood"]
    assert loaded.log_likelihood().sum() == pytest.approx(then, rel=0.02)
    assert len(loaded.steps()) == (loaded.trials["samples"] + 1).sum()


@pytest.mark.parametrize("kind", ["active", "blocks"])
def test_agents_and_results_of_the_other_kinds_of_task_open_whole(kind):
    stored = STORED.parent / "version-4"
    agent, result = load_agent(stored / f"{kind}.zip"), Result.open(stored / f"{kind}-result")
    then = pd.read_csv(stored / f"{kind}-steps.csv")
    steps = analyses.replay(agent, pd.read_csv(result.folder / "trials.csv"), result.task)
    assert agent.task == result.task
    assert steps[then.columns].to_numpy() == pytest.approx(then.to_numpy(), abs=1e-5)


def test_an_active_fit_and_scores_open_whole():
    stored = STORED.parent / "version-4"
    loaded = Fit.load(stored / "active-fit")
    then = pd.read_csv(stored / "active-fit/estimates.csv").set_index("parameter")["estimate"]
    draws = loaded.draws().query("parameter == 'temperature' and term == 'mean'")["value"]
    assert draws.median() == pytest.approx(then["temperature"])
    (run,) = Scores.load(stored / "scores").runs.itertuples()
    assert (run.agent, run.env, run.regret) == ("blind", "timing-easy", pytest.approx(0.2608376))


def test_an_experiment_with_sessions_and_questions_opens_whole():
    collected = read_collected(STORED.parent / "version-4" / "experiment")
    assert collected.trials["session"].tolist() == [1] * 4 + [2] * 4
    assert collected.participants.loc[0, ["status", "link_site"]].tolist() == ["finished", "north"]


def test_runs_of_an_earlier_fit_are_not_mixed_into_a_power_analysis(tmp_path, capsys):
    stored = shutil.copytree(STORED.parent / "version-3", tmp_path / "stored")
    shutil.rmtree(next(stored.glob("power/runs/*effect*")))
    command = ["power", "--design", str(stored / "design.toml"), "--effect", "group=0.5"]
    command += ["--subjects", "4", "--trials", "10", "--repeats", "1", "--workers", "1"]
    assert main([*command, "--out", str(stored / "power")]) == 2
    assert "already holds other results" in capsys.readouterr().err
    assert len(pd.read_csv(stored / "power/runs.csv")) == 2


def test_a_sharpened_agent_acts_as_it_did_and_its_sweep_is_finished(tmp_path, capsys):
    stored = STORED.parent / "version-4"
    folder = shutil.copytree(stored / "sharpened", tmp_path / "sweep")
    agent = load_agent(next(folder.glob("runs/*")))
    trial = pd.DataFrame({"stimuli": ["0 7 5"], "samples": [3], "choice": ["B"]})
    then = pd.read_csv(stored / "sharpened-steps.csv")
    steps = analyses.replay(agent, trial, agent.task)
    assert steps[then.columns].to_numpy() == pytest.approx(then.to_numpy(), rel=1e-3, abs=1e-30)
    assert main(["sweep", str(stored / "sharpened.toml"), "--out", str(folder)]) == 0
    said = capsys.readouterr().err
    assert "1 runs finished, 1 to do" in said
    assert "New runs are not sharpened" in said


@pytest.mark.parametrize("sample", ["version-4/population-fit", "version-5/fit"])
def test_a_population_still_answers_as_it_did(sample):
    stored = STORED.parent / sample
    loaded, then = Fit.load(stored), pd.read_csv(stored.with_name(f"{stored.name}-answers.csv"))
    found = loaded.contrast("bound_log10", "group[T.b]")
    (effect,) = loaded.effects.query(
        "parameter == 'bound_log10' and term == 'group[T.b]'"
    ).itertuples()
    assert found["low"] == pytest.approx(effect.low, abs=1e-4)
    assert loaded.log_likelihood()[: len(then)].tolist() == pytest.approx(
        then["log_likelihood"], abs=0.03
    )
    assert loaded.steps()["p_stop"][: len(then)].tolist() == pytest.approx(then["p_stop"], abs=0.02)


def test_old_scores_on_learning_are_put_on_todays_scale():
    """This agent always chose A at once, which is today's 0. It was stored as far below that."""
    runs = Scores.load(STORED.parent / "version-4/learning-scores").runs
    assert len(runs) == 2
    assert (runs["score"].abs() < 3 * runs["score_se"]).all()


def test_the_formats_of_0_4_open_whole(tmp_path, capsys):
    stored = shutil.copytree(STORED.parent / "version-5", tmp_path / "stored")
    assert main(["sweep", str(stored / "sweep.toml"), "--out", str(stored / "sweep")]) == 0
    assert "1 runs finished, 0 to do" in capsys.readouterr().err
    agent, then = load_agent(next(stored.glob("sweep/runs/*"))), pd.read_csv(stored / "steps.csv")
    trial = pd.DataFrame({"stimuli": ["0 7 5"], "samples": [3], "choice": ["B"]})
    steps = analyses.replay(agent, trial, Task(deadline=3, reward=[2, 1.8, 1.5]))
    assert steps[then.columns].to_numpy() == pytest.approx(then.to_numpy(), abs=1e-5)

    scores = Scores.load(stored / "scores")
    assert scores.runs.loc[0, ["env", "budget", "steps"]].tolist() == ["timing-4", 4_000, 4_028]
    assert scores.curves["steps"][:2].tolist() == [200, 404]
    trials = read_collected(stored / "experiment").trials
    assert trials[["sources", "stimuli", "choice"]].to_numpy().tolist() == [
        ["forecast window", "1 1", "rain"],
        ["window", "0", "sun"],
    ]
