import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from tasks import BEADS

from hetevidence_gym import InputError, Task
from hetevidence_gym.agents import load_agent
from hetevidence_gym.experiments import compare, evaluate, fit
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.people import compare as likeness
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
    stops = pd.read_csv(tmp_path / "out/comparison/stopping.csv").query("who == 'optimum'")[
        "p_stop"
    ]
    assert (stops.iloc[0] < 0.05, stops.iloc[-1]) == (True, 1)


@pytest.mark.slow
def test_one_command_trains_on_each_condition_and_a_dearer_sample_suits_the_hasty(tmp_path, capsys):
    tasks = {"short": replace(TASK, deadline=4), "long": TASK}
    pd.concat(
        evaluate(solve(replace(task, cost=0.1), 0.01).policy, task, 150).trials.assign(
            condition=name
        )
        for name, task in tasks.items()
    ).to_csv(tmp_path / "lab.csv", index=False)
    (tmp_path / "design.toml").write_text(
        "task = { cost = 0.02 }\nconditions = [{ name = 'short', task = { deadline = 4 } }, "
        "{ name = 'long', task = { deadline = 8 } }]"
    )
    (tmp_path / "s.toml").write_text(
        "task = { cost = 0.5 }\nagent = { episodes = 30_000, hidden_size = 8 }\n"
        "conditions = [{ name = 'plain' }, { name = 'dear', agent = { extra_cost = 0.08 } }]"
    )
    files = f"{tmp_path}/lab.csv --design {tmp_path}/design.toml --networks {tmp_path}/s.toml"
    assert main(f"compare {files} --workers 1 --json --out {tmp_path}/out".split()) == 0
    assert json.loads(capsys.readouterr().out)[0]["decider"] == "dear"
    trained = [load_agent(each).task for each in tmp_path.glob("out/networks/runs/*")]
    assert Counter(trained) == dict.fromkeys(tasks.values(), 2)


def test_a_fit_is_ranked_by_its_own_held_out_score_and_only_on_its_own_trials(brief_fits):
    table = evaluate(BoundRule(TASK, 0.6, 0.1), TASK, 200).trials
    fitted = fit(table, TASK, models=["constant"], flaws=False, held_out=True)
    found = compare(table, TASK, {"observer": fitted, "optimum": solve(TASK).policy}).ranking
    assert found["decider"][0] == "observer"
    assert found["log_likelihood"][0] == pytest.approx(
        fitted.models["held_out_log_likelihood"][0], abs=1
    )
    assert found["log_likelihood"][0] < fitted.log_likelihood().sum()
    with pytest.raises(InputError, match="observer was fitted to other trials"):
        compare(table[::-1], TASK, {"observer": fitted})
