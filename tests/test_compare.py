import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.experiments import compare, evaluate
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.reports import likeness
from hetevidence_gym.normative import BoundRule, solve

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TASK = Task(cost=0.02, deadline=8)
RIVALS = {f"cost {cost}": solve(replace(TASK, cost=cost)).policy for cost in (0.015, 0.02, 0.027)}


def people(count, trials):
    """Each is the optimum for a cost of 0.02, with a temperature of its own."""
    policies = (solve(TASK, each).policy for each in np.geomspace(0.002, 0.005, count))
    return pd.concat(
        evaluate(p, TASK, trials, n, name=f"s{n}").trials for n, p in enumerate(policies)
    )


def test_the_true_decider_is_found_among_near_rivals_and_few_trials_cannot_tell():
    found = compare(people(12, 150), TASK, RIVALS)
    assert found.answer == "The most like the subjects is “cost 0.02”."
    assert "cannot tell it from" in compare(people(2, 5), TASK, RIVALS).answer


def test_a_trial_is_scored_by_a_fit_to_the_others():
    task, rule = (
        Task(evidence=BEADS, deadline=4),
        BoundRule(Task(evidence=BEADS, deadline=4), 0.5, 0.3),
    )
    table = pd.DataFrame({"stimuli": ["", "", ""], "samples": 0, "choice": ["A", "B", "A"]})
    scores = np.log(rule.probabilities(0.0, 0))
    chances = softmax(scores / (scores[2] - scores[0]) / likeness._TEMPERATURES[:, None], axis=1)
    logs = np.log(chances[:, :1] * (1 - likeness._LAPSES) + likeness._LAPSES / 3)
    expected = 3 * (logsumexp(3 * logs) - logsumexp(2 * logs))
    assert compare(table, task, {"rule": rule}).ranking["log_likelihood"][0] == pytest.approx(
        expected
    )


def test_a_decider_for_other_evidence_is_refused():
    with pytest.raises(InputError, match="mine was made for another task: its strength differs"):
        compare(people(1, 5), TASK, {"mine": solve(replace(TASK, strength=2)).policy})


def test_the_command_ranks_a_sweep_and_an_untrained_network_comes_last(tmp_path, capsys):
    people(4, 40).to_csv(tmp_path / "lab.csv", index=False)
    (tmp_path / "s.toml").write_text("trials = 50\n[task]\ndeadline = 8\n[agent]\nepisodes = 10\n")
    assert (
        main(["sweep", str(tmp_path / "s.toml"), "--out", str(tmp_path / "n"), "--workers", "1"])
        == 0
    )
    capsys.readouterr()
    command = f"compare {tmp_path}/lab.csv --networks {tmp_path}/n --cost 0.02 --deadline 8 --json"
    assert main([*command.split(), "--out", str(tmp_path / "out")]) == 0
    first, last = json.loads(capsys.readouterr().out)
    assert (first["decider"], last["gap"] > 4 * last["gap_se"]) == ("optimum", True)
    stops = pd.read_csv(tmp_path / "out/stopping.csv").query("who == 'optimum'")["p_stop"]
    assert (stops.iloc[0] < 0.05, stops.iloc[-1]) == (True, 1)
