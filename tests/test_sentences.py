"""What a report says, word for word, of results that are made by hand."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from hetevidence_gym import ActiveTask, Task
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.core.trials import as_any_trials
from hetevidence_gym.experiments.reports import active as active_findings
from hetevidence_gym.experiments.reports import findings
from hetevidence_gym.experiments.reports.measures import ConditionTables
from hetevidence_gym.experiments.reports.task_words import (
    NOUNS,
    active_task_sentences,
    task_sentences,
)

EARLY, COLLAPSE, BOUND = "early_rise", "late_fall", "in the bound"
NONE, UNKNOWN = (0.0, "not found"), (np.nan, "not identified")


def condition(name="a", *runs, task=None, **tables):
    """Each run is its early and its late (size, finding). Intervals reach 0.1 each way."""
    rows = [
        {"change": effect, "measure": measure, "estimate": size + more, "call": finding}
        | {"low": size - 0.1, "high": size + 0.1}
        for run in runs or [(NONE, NONE)]
        for effect, (size, finding) in zip((EARLY, COLLAPSE), run, strict=True)
        for more, measure in enumerate(
            [BOUND, "if it summed exactly", "apparent", "constant bound predicts"]
        )
    ]
    calls = pd.DataFrame(rows)
    means = calls.groupby(["change", "measure"], as_index=False)["estimate"].mean()
    return ConditionTables(
        name, "", task or Task(), [], 0, {"calls": calls, "verdict": means} | tables
    )


RISE, FALL, WIDE = (0.3, "found"), (-0.2, "reversed"), (0.2, "not found")
FLAT = pd.DataFrame({"bound_log10": [1, 0.8, 1, 0.8, 1.04]})


def answers(*conditions):
    runs = pd.DataFrame(
        {"condition": each.name, "regret": 0.5, "greedy_regret": 0.01 * run**2}
        for each in conditions
        for run in range(1, len(each.tables["calls"]) // 8 + 1)
    ).assign(rate=np.nan, optimal_rate=np.nan)
    conditions = [
        replace(each, tables={"optimal_bound": FLAT} | each.tables) for each in conditions
    ]
    return findings.Findings(conditions, runs, "the networks", "network")


@pytest.mark.parametrize(
    ("runs", "said"),
    [
        ([RISE], "rises early in a trial."),
        ([NONE], "does not rise early in a trial."),
        ([WIDE], "a rise of 0.30 is not ruled out."),
        ([UNKNOWN] * 2, "cannot be seen early in a trial."),
        ([RISE] * 2, "in all 2 networks."),
        ([NONE, WIDE], "in none of the 2 networks."),
        ([RISE, UNKNOWN, FALL], "in 1 of 2 networks."),
    ],
)
def test_the_opening_gives_the_call_on_early_commitment(runs, said):
    found = answers(condition("a", *[(each, NONE) for each in runs]))
    assert found.opening(True)[2].endswith(said)
    listed = " ".join(found.of_the_bound())
    assert ("falls early in a trial in 1 of 3" in listed) == (FALL in runs)
    assert ("cannot be seen early in a trial in 1 of the 3" in listed) == (len(runs) == 3)


def test_an_apparent_rise_is_put_down_to_the_measure_only_if_the_bound_is_flat():
    for run, is_artefact in ((NONE, True), (RISE, False), (WIDE, False), (UNKNOWN, False)):
        calls = (own := condition("a", (run, NONE))).tables["calls"]
        calls.loc[calls["measure"] == "apparent", "call"] = "found"
        assert ("comes from the measure" in answers(own).opening(True)[2]) == is_artefact


def test_the_numbers_in_the_findings():
    rising = pd.DataFrame({"bound_log10": [1, 0.8, 0.8, 1.1]})
    timed = condition(
        "b", *[(NONE, RISE)] * 3, task=Task(deadline=5, reward=2), optimal_bound=rising
    )
    found = answers(condition(), timed)
    assert "lose 1.5% " in found.opening(True)[0]
    assert found.of_scores()[0].endswith("0.0250 at the median and 0.0900 at worst.")
    apparent, _, with_deadline, without, optimum = found.of_the_bound()
    assert ("by +2.00" in apparent, "predicts +3.00" in apparent) == (True, True)
    assert with_deadline.endswith("falls late in a trial in all 3 networks.")
    assert without.endswith("in no network.")
    assert optimum == "The optimal bound rises in “b”."


def active_condition(task, *rows, name="a"):
    table = pd.DataFrame(rows, columns=["stimuli", "sources", "choice"])
    trials = as_any_trials(table.assign(samples=table["stimuli"].str.split().map(len)), task)
    references = pd.DataFrame({"decider": ["optimal", "one", "two"], "regret": [0, 0.1, 0.25]})
    causes = analyses.regret_by_cause(trials, task)
    return SimpleNamespace(
        name=name, task=task, trials=trials, references=references, causes=causes
    )


def test_an_active_task_in_words():
    task = ActiveTask([[2, 0], [0, 2]], ActiveTask.cheap_and_dear([0.6, 0.9], [0, 0.1]).sources, 1)
    rows = ("0", "cheap", "A"), ("0", "cheap", "A"), ("", "", "A"), ("0", "dear", "A")
    several = [active_condition(task, *rows, name=name) for name in "abcdefg"]
    summary = pd.DataFrame(
        {
            "condition": list("abcdefg"),
            "regret": [0.425, 1.9e-6] + [2.1e-6] * 5,
            "greedy_regret": None,
            "mean_samples": 0.75,
        }
    )
    assert active_findings.opening(summary, several[:1], "the agent") == [
        "The agent lost 0.42 a trial against the optimum, which earns 1.7. That is 21.25% of the "
        "range of payoffs. The largest part, 59%, came from asking the wrong source. A trial had "
        "0.8 samples, where the optimum takes 1.0."
    ]
    said = active_findings.opening(summary, several, "it")
    assert said[1] == "In “b”: it lost nothing against the optimum, which earns 1.7 a trial."
    assert (said[2][:23], said[6:]) == (
        "In “c”: it lost 2.1e-06",
        ["The other conditions are in the tables and figures."],
    )
    assert len(active_findings.opening(summary, several[:6], "it")) == 6
    assert active_findings.findings(several[:1], "it") == [
        "A trial's samples were 0.50 from cheap (optimum 0.00), 0.25 from dear (optimum 1.00).",
        "Simpler rules would lose 0.1 by one; 0.25 by two.",
    ]


def test_a_sure_option_and_items_in_words():
    task, sure, risky = ActiveTask.sure_option(deadline=1), ("", "", "sure"), ("0", "sample", "A")
    said = [
        active_findings.findings([active_condition(task, *rows)], "it")[0]
        for rows in ([sure], [risky], [sure, *[risky] * 3])
    ]
    assert said == [
        "It always took the sure option.",
        "It never took the sure option.",
        "It took the sure option in 25% of choices. The leading risky choice would have been right "
        "in 50% of those, against 60% where it was waived.",
    ]
    items = active_condition(ActiveTask.items(deadline=2), ("1 1", "A A", "A"))
    items.optimal, items.ranks = items.trials, pd.DataFrame({"share": [0.5, 0.25, 0.25]})
    said = (
        "75% of looks went to the two leading items, against 83% of "
        "the optimum's, and 67% at random."
    )
    assert active_findings.findings([items], "it")[1] == said
    items.ranks = items.ranks[:2]
    assert len(active_findings.findings([items], "it")) == 2


def test_a_task_in_sentences():
    assert task_sentences(Task(deadline=10), omit=["reward", "penalty"]) == (
        "Each sample is one of 8 stimuli. A sample costs 0.01. The deadline is 10 samples. Asking "
        "for a sample past the deadline ends the trial as an error. Defaults were assumed for the "
        "kind of evidence, the cost of a sample and what the deadline does."
    )
    odd = Task(
        [0.1, 0.2, 0], 5, "blank", 0.01, 0.7, {"a": 2, "b": 3}, -1, "gaussian", [2], [0, 1], 2,
        {"sample": 1, "between": 4, "after_error": 2},
    )  # fmt: skip
    assert task_sentences(odd) == (
        "Each sample is a noisy number, which tends to be higher if B is right. A sample costs "
        "0.1, 0.2 in turn, and then 0. Each sample costs 0.01 more than the one before. A right "
        "answer pays 2 for A and 3 for B. A wrong one pays 1. The deadline is 5 samples. A sample "
        "past the deadline is paid for, and shows nothing. No answer counts before sample 2. B is "
        "right with a chance of 0.7. The strength of the samples is 2. In each trial the evidence "
        "is scaled by 0 or 1, and the player is not told which. A sample takes 1 s, 4 s pass "
        "between trials and an error adds 2 s. The aim is the most reward a second."
    )
    assert set(NOUNS) == set(Task().to_dict())


def test_a_report_says_in_which_settings_its_networks_were_trained_differently():
    def record(steps=None, **settings):
        return {"run": {"steps": steps, "settings": {"episodes": 5, "cell": "gru"} | settings}}

    assert findings.about_training([record(), record(), {"score": {}}]) == []
    (said,) = findings.about_training([record(), record(episodes=6), record(steps=9)])
    assert "they differ in episodes and steps." in said


def test_an_active_task_is_told_in_sentences():
    assert active_task_sentences(ActiveTask.cheap_and_dear(cost=[0.002, 0.04], deadline=7)) == (
        "Each trial has one of 2 hidden states. They were assumed to be equally likely. The "
        "choices are A and B, and pay from 0 to 1, depending on that state. A sample costs 0.002 "
        "from cheap and 0.04 from dear. The deadline is 7 samples."
    )
    said = active_task_sentences(replace(ActiveTask.options(), prior=[0.5, 0.3, 0.2]))
    assert "3 hidden states. The table at the end gives their chances." in said
    assert "A sample costs 0.01. " in said
