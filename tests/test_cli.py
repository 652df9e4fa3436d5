import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from hetevidence_gym import Task
from hetevidence_gym.agents import load_agent
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.normative import solve

pytestmark = pytest.mark.usefixtures("brief_fits")


@pytest.fixture
def run(capsys):
    def call(*arguments):
        status = main([str(each) for each in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train") / "agent"
    assert (
        main(f"train --deadline 4 --steps 3000 --trials 300 --seed 5 --out {folder}".split()) == 0
    )
    return folder


def test_solve_takes_every_task_argument(run):
    evidence = {"kind": "gaussian", "mean": 1, "sd": 2}
    flags = (
        "--cost 0.03,0.01 --deadline 5 --at-deadline blank --urgency 0.001 --prior-b 0.4 "
        "--reward 2 --penalty 1 --strength [0.5,1] --difficulty 0.5,2 --json"
    )
    _, out, _ = run("solve", *flags.split(), "--evidence", json.dumps(evidence))
    exact = solve(Task([0.03, 0.01], 5, "blank", 0.001, 0.4, 2, 1, evidence, [0.5, 1], [0.5, 2]))
    printed = json.loads(out)
    assert [printed[key] for key in ("value", "accuracy", "mean_samples")] == pytest.approx(
        [exact.value, exact.accuracy, exact.mean_samples]
    )


def test_the_task_is_printed_as_it_was_read(run):
    status, _, said = run("solve", "--cost", "[0,2]", "--difficulty", "0,1", "--deadline", 2)
    assert status == 0
    assert "task: cost [0, 2], deadline 2, difficulty [0, 1]; assumed by default: at_d" in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.json", '{"kind": "table", "p_a": [0.6999, 0.3], "p_b": [0.3, 0.7]}'),
        ("t.toml", 'kind = "table"\np_a = [0.6999, 0.3]\np_b = [0.3, 0.7]'),
        ("t.csv", "Beads\nbead;P_A;P_B\nred;0,6999;0,3\nblue;0,3;0,7\n"),
    ],
)
def test_evidence_from_a_file_that_is_rounded(name, text, run, tmp_path):
    (tmp_path / name).write_text(text)
    _, out, said = run("solve", "--evidence", tmp_path / name, "--deadline", 1, "--json")
    assert said.count("p_a sums to 0.9999; it is scaled to 1") == 1
    assert json.loads(out)["value"] == pytest.approx((0.6999 / 0.9999 + 0.7) / 2 - 0.01)


def test_train_stores_what_evaluate_repeats(run, agent):
    record = json.loads((agent / "agent.json").read_text())
    assert (record["seed"], record["task"]["deadline"], record["format_version"]) == (5, 4, 5)
    assert len(pd.read_csv(agent / "learning_curve.csv")) == record["updates"]
    assert load_agent(agent).task == Task(deadline=4)
    _, out, _ = run("evaluate", agent, "--trials", 300, "--seed", 5, "--json")
    assert json.loads(out) == json.loads((agent / "result.json").read_text())["score"]
    _, out, _ = run("evaluate", agent, "--trials", 300, "--cost", 0.05, "--greedy", "--json")
    assert json.loads(out)["task"] == Task(deadline=4, cost=0.05).to_dict()
    assert json.loads(out)["actions"] == "greedy"


def test_a_poor_run_says_so(run, tmp_path):
    _, _, errors = run(
        "train", "--steps", 100, "--trials", 100, "--deadline", 3, "--out", tmp_path / "a"
    )
    assert "far from the optimum" in errors


def test_fit_shows_the_networks_bound_beside_the_subjects(run, agent, tmp_path):
    run("evaluate", "sprt", "--deadline", 4, "--trials", 100, "--out", tmp_path / "sprt")
    flags = "--deadline", 4, "--models", "constant", "--flaws", "none", "--out", tmp_path / "fit"
    _, out, _ = run("fit", tmp_path / "sprt/trials.csv", "--agent", agent, *flags)
    bound = pd.read_csv(tmp_path / "fit/network_estimates.csv", index_col=0).loc["bound_log10"]
    shown = out.partition("fitted as a subject")[2].split()
    assert shown[shown.index("bound_log10") + 1] == f"{bound['estimate']:.3f}"


def test_fit_reads_what_evaluate_wrote(run, agent, tmp_path):
    run("evaluate", "sprt", "--deadline", 4, "--trials", 300, "--out", tmp_path / "sprt")
    flags = ["--deadline", 4, "--agent", agent, "--models", "constant,rising", "--json"]
    status, out, _ = run("fit", tmp_path / "sprt/trials.csv", *flags)
    printed = json.loads(out)
    assert (status, printed["trial_count"], len(printed["models"])) == (0, 300, 3)
    table = pd.read_csv(tmp_path / "sprt/trials.csv")
    assert printed["accuracy"] == pytest.approx((table["choice"] == table["target"]).mean())
    # A hard bound may lie anywhere between two sums, so a model that moves it there can tie or win.
    assert {each["call"] for each in printed["bound"]} <= {
        "not found",
        "not fitted",
        "not identified",
    }
    held_out = [each["held_out_log_likelihood"] for each in printed["models"][:2]]
    assert -40 < min(held_out) < max(held_out) < 0
    # Wald's bound is log10(19) = 1.28, and the shapes' sums on either side are 1.2 and 1.3.
    assert 1.15 < printed["estimates"][0]["estimate"] < 1.35


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("solve --cost -1", "cost"),
        ("solve --cost nan", "cost"),
        ("solve --cost 0", "no optimum"),
        ("solve --cost 0,02", "decimal comma"),
        ("solve --cost 0,5", "decimal comma"),
        ("solve --cost [0,05,0,01]", "decimal comma"),
        ("solve --strength 0,5", "decimal comma"),
        ("solve --evidence table.csv", "JSON or a file"),
        ("solve --deadline 2.5", "deadline"),
        ("solve --difficulty []", "difficulty"),
        ("solve --evidence {bad", "evidence is not valid JSON"),
        ("solve --out {agent}", "already holds"),
        ("train --out {agent}", "already holds"),
        ("train --out {agent}/agent.json/x", "cannot be created"),
        ("train --cost 0 --out {new}", "no optimum"),
        ("train --set gama=1 --out {new}", "Did you mean 'gamma'"),
        ("reproduce --out {agent}", "already holds"),
        ("reproduce --seeds 0 --out {new}", "seeds"),
        ("evaluate {new}", "no agent"),
        ("evaluate {agent} --evidence gaussian", "expects observations"),
        ("report {new}", "holds no results"),
        ("sweep {new} --out {new}", "not a file"),
        ("fit {new}", "no such file"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(arguments, message, run, agent, tmp_path):
    before = {path: path.read_bytes() for path in agent.iterdir()}
    words = arguments.replace("{agent}", str(agent)).replace("{new}", str(tmp_path / "new")).split()
    status, out, errors = run(*words)
    assert (status, out) == (2, "")
    assert message in errors
    assert before == {path: path.read_bytes() for path in agent.iterdir()}
    assert not (tmp_path / "new").exists()


def test_a_reader_that_leaves_early_gets_no_complaint():
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = sys.executable, "-m", "hetevidence_gym.experiments.cli", "solve", "--deadline", "3"
    ended = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert (ended.returncode, "task: " in ended.stderr, "pipe" in ended.stderr) == (1, True, False)
