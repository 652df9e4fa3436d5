import json

import numpy as np
import pandas as pd
import pytest
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import describe, evaluate
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.normative import BoundRule, solve

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# The optimum stops at a lead of two beads, or after the third.
JAR = Task(evidence=BEADS, cost=0.01, deadline=3)
ROWS = [
    ("a", "1 1 0", 1, "B", "B", "free"),
    ("a", "0 1 0", 3, "A", "B", "free"),
    ("a", "0 0 0", 1, "", "A", "free"),
    ("b", "1 0 0", 1, "A", "B", "imposed"),
    ("c", "1 1 1", 0, "", "B", "free"),
]
TABLE = pd.DataFrame(ROWS, columns=["subject", "stimuli", "samples", "choice", "target", "stopped"])


def test_by_hand_on_whole_sequences():
    found = describe(TABLE, JAR).set_index("subject").drop(columns=["condition", "regret"])
    assert found.loc["a"].tolist() == [3, 2, 2, 0.5, 0.5, 2.5, 0.5, 0.5]
    assert found.loc["b"].tolist() == [1, 1, 1, 1, 0, 1, 1, 1]
    assert (found.loc["c", "answered"], found.loc["c"].isna().sum()) == (0, 6)


@pytest.mark.parametrize(
    "given",
    [
        {"deadline": 10, "prior_b": 0.7},
        {"difficulty": [0.5, 2], "evidence": "gaussian"},
        {"hazard": 0.1},
    ],
)
def test_sequences_that_a_hasty_subject_cut_short_give_the_optimums_exact_behaviour(given):
    task = Task(cost=0.01, **given)
    table = evaluate(BoundRule(task, 0.3, 0.1), task, 20_000).trials
    with pytest.warns(UserWarning, match="the rest were drawn"):
        (row,) = describe(table, task).itertuples()
    exact = solve(task).policy.behaviour
    assert row.optimal_samples == pytest.approx(exact.mean_samples, rel=0.015)
    assert row.optimal_accuracy == pytest.approx(exact.accuracy, abs=0.004)
    assert row.optimal_within_two == pytest.approx(np.sum(exact.decision_times[:3]), abs=0.01)


def test_tokens_need_whole_sequences():
    task = Task(evidence="tokens", cost=0.001)
    with pytest.raises(InputError, match="must list whole sequences"):
        describe(evaluate(BoundRule(task, 0.1), task, 50).trials, task)


def test_the_command_reads_a_labs_file_and_never_overwrites(tmp_path, capsys):
    TABLE.rename(columns={"choice": "resp"}).to_csv(tmp_path / "lab.csv", sep=";", index=False)
    command = ["describe", str(tmp_path / "lab.csv"), "--column", "choice=resp", "--deadline", "3"]
    command += ["--evidence", json.dumps(BEADS), "--json", "--out", str(tmp_path / "out")]
    assert main(command) == 0
    assert [each["optimal_samples"] for each in json.loads(capsys.readouterr().out)] == [
        2.5,
        1,
        None,
    ]
    assert pd.read_csv(tmp_path / "out/subjects.csv")["answered"].tolist() == [2, 1, 0]
    assert main(command) == 2
