"""What a report says, word for word, of results that are made by hand."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from tasks import BEADS

from hetevidence_gym import ActiveTask, Task
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.fitting import cautions
from hetevidence_gym.experiments.inference.infer import DRIFT, RIDGE, STARTS
from hetevidence_gym.experiments.reports import active_findings, findings, methods
from hetevidence_gym.experiments.reports.measures import ConditionTables
from hetevidence_gym.experiments.reports.names import Names
from hetevidence_gym.experiments.reports.subject_findings import FitFindings
from hetevidence_gym.experiments.reports.task_words import (
    NOUNS,
    active_task_sentences,
    task_sentences,
)
from hetevidence_gym.experiments.trials.base import as_any_trials
from hetevidence_gym.experiments.trials.dataset import as_dataset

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


def fit_report(
    evidence=None, bound=(NONE, NONE), subjects=2, effects=(), record=None, failed=(), **method
):
    models = {
        name: {"log_evidence": value, "log_evidence_se": 0.5, "description": f"is {name}"}
        | {"diagnostics": [{"model": name, "check": "", "passed": name not in failed}]}
        for name, value in (evidence or {"constant": 0}).items()
    }
    calls = [
        {"estimate": size, "low": size - 0.1, "high": size + 0.1, "call": call}
        | {"borderline": size == 0.11, "step": 1, "middle_step": 2}
        for size, call in bound
    ]
    method = {
        "population": True,
        "doubts": [],
        "flaws": ["noise"],
        "effects": {"bound_log10": "group"},
    } | method
    fit = {"models": models, "best_model": next(iter(models)), "method": method, "flaws": []}
    fit |= {"subjects": [{}] * subjects, "bound": {"calls": calls}} | (record or {})
    columns = ["parameter", "term", "estimate", "low", "high", "p_above_0", "prior_share"]
    trials = pd.DataFrame(
        {"stimuli": ["1", "", "", "1"], "samples": [1, 0, 0, 1], "choice": list("AAAB")}
    )
    return SimpleNamespace(
        fit=fit, method=method, best=fit["best_model"], names=Names(fit), stops_freely=True,
        result=SimpleNamespace(record={"score": {"trial_count": 1_200, "mean_samples": 3.14}}),
        effects=lambda: pd.DataFrame(effects, columns=columns),
        data=as_dataset(trials, Task(evidence=BEADS, cost=0.05, deadline=1)),
    )  # fmt: skip


def opening(**arguments):
    return FitFindings(fit_report(**arguments)).opening()


def found(**arguments):
    return FitFindings(fit_report(**arguments)).findings()


def test_a_plain_fit_in_words():
    assert opening(subjects=1) == [
        "In 1,200 trials, 1 subject took 3.1 samples of evidence on average before choosing.",
        "The bound, which is how much evidence a subject waits for, shows no clear early rise "
        "(-0.10 to 0.10), and shows no clear late fall (-0.10 to 0.10); these are log₁₀ units, "
        "with 99% intervals.",
        "One model was fitted, constant, in which a subject is constant.",
        "The chief doubt is that all this holds only if the task was as stated below.",
    ]
    assert " 2 subjects took" in opening()[0]
    assert found(subjects=1) == [
        "Which model fits best? The constant model fits best: it is constant.",
        "At a cost of 0.05 a sample, the subjects lose 0.0750 by stopping too soon, 0.0000 by "
        "sampling too long, 0.1000 by choosing the wrong side.",
    ]
    assert "? Across 2 subjects, the constant" in found()[0]
    assert "? Pooled over 2 subjects, the constant" in found(population=False)[0]
    assert opening(data_in_doubt=True)[0].startswith("Nothing is concluded")
    assert found(data_in_doubt=True)[0].startswith("No model or verdict")


def test_a_fits_bound_in_words():
    assert (
        "rises early in a trial by 0.11 (0.01 to 0.21), which is borderline, and rises late in a "
        "trial by 0.20 (0.10 to 0.30); these"
    ) in opening(bound=((0.11, "found"), FALL))[1]
    assert (
        "falls early in a trial by 0.20 (0.10 to 0.30), and falls late"
        in opening(bound=(FALL, RISE))[1]
    )
    assert opening(bound=(UNKNOWN, UNKNOWN))[1].endswith("and cannot be judged late in a trial.")


def test_how_far_ahead_the_best_model_is():
    clear, close = {"constant": 0, "rising": -5.2}, {"constant": 0, "optimal": -90, "rising": -5.1}
    assert opening(evidence=clear)[2].endswith(
        "is constant, and it is clearly ahead of the others."
    )
    assert found(evidence=clear)[0].endswith(
        "Next is rising, 5.2 ± 0.7 behind in log evidence. That is decisive."
    )
    assert opening(evidence=close)[2].endswith("but the data cannot tell it from rising.")
    assert found(evidence=close)[0].endswith(
        "5.1 ± 0.7 behind in log evidence. The data cannot tell the two apart."
    )
    failed = opening(evidence=clear, failed=["rising"])
    assert failed[0] == "The fit of rising failed its own checks, so nothing is called from it."
    assert failed[-1] == "No model is named best."
    assert found(evidence=clear, failed=["rising"])[0].endswith(
        "None is named, since the fit of rising failed."
    )


def test_a_model_whose_name_disagrees_with_the_bound_is_the_chief_doubt_unless_there_is_a_worse():
    case = {"evidence": {"rising": 0, "constant": -9}, "bound": (NONE, RISE)}
    assert opening(**case)[-1].endswith("this model's shape is not the one found for the bound.")
    assert opening(**case)[2].endswith("so go by that answer.")
    assert opening(**case | {"bound": (RISE, NONE)})[2].endswith("ahead of the others.")
    text = found(**case)[0]
    assert ("does not show that the bound rises." in text, "Even so the bound falls," in text) == (
        True,
        True,
    )
    assert ["exact sum" in each for each in (text, found(**case, flaws=[])[0])] == [False, True]
    assert found(**case | {"bound": (NONE, FALL)})[0].endswith("That is decisive.")
    assert opening(bound=(RISE, RISE))[-1].endswith("as stated below.")
    doubts = ["it rained. A lot", "it fails to reproduce"]
    assert opening(**case, doubts=doubts)[-1] == "The chief doubt is that it rained."
    assert opening(doubts=doubts[::-1])[-1].endswith("fails to reproduce parts of the data.")


def test_effects_in_words():
    effects = [
        ("bound_log10", "Intercept", 1, 0.9, 1.1, 1, 0),
        ("bound_log10", "x", -0.3, -0.5, -0.1, 0.001, 0),
        ("bound_log10", "y", 0.2, 0.01, 0.4, 0.98, 0),
        ("bound_log10", "z", 0.1, -0.5, 0.7, 0.6, 0.99),
        ("leak", "x", 0, -0.1, 0.1, 0.5, 0),
        ("noise_log10", "x", 0.4, 0.2, 0.6, 0.9999, 0),
    ]
    clear = "each unit of x -0.3 (-0.5 to -0.1); each unit of y +0.2 (0.01 to 0.4, borderline)"
    assert opening(effects=effects)[2:-2] == [f"The height of the bound depends on group: {clear}."]
    assert found(effects=effects)[1:-1] == [
        "Does the height of the bound depend on group? Yes, in 2 of 3 terms, at 95% each: "
        f"{clear}; each unit of z +0.1 (-0.5 to 0.7, mostly the prior).",
        (
            "Does the noise depend on group? Yes, in 1 of 1 terms, at 95% "
            "each: each unit of x +0.4 (0.2 to 0.6)."
        ),
    ]
    assert opening(effects=effects[4:5])[2] == "No difference by group is found in the leak."
    assert "? No difference is found, at 95%" in found(effects=effects[4:5])[1]
    assert len(found(effects=effects, failed=["constant"])) == 2


def test_flaws_in_words():
    keys = ("flaw", "parameter", "estimate", "low", "high", "call", "borderline")
    rows = [
        ("noise", "noise_log10", 0.1, 0, 0.3, "cannot tell", False),
        ("bias", "bias_log10", -0.2, -0.3, -0.1, "present", True),
        ("leak", "leak", 0.5, 0.4, 0.6, "present", False),
        ("bias", "bias_log10", 0.01, 0, 0.02, "negligible", False),
        ("bias", "bias_log10", 0.2, 0.1, 0.3, "present", False),
    ]
    record = {"flaws": [dict(zip(keys, row, strict=True)) for row in rows]}
    assert found(record=record, choice_labels=["left", "right"])[1] == (
        "Which flaws do the subjects have? Present: the side bias, -0.2 towards “left” (-0.3 to "
        "-0.1, borderline); the leak, 0.5 (0.4 to 0.6); the side bias, 0.2 towards “right” (0.1 to "
        "0.3). Too small to matter: the side bias, 0.01 (0 to 0.02). The data cannot tell: the "
        "noise, 0.1 (0 to 0.3)."
    )
    assert "flaws (noise); the intervals" in opening(record=record)[-1]
    assert len(found(record=record, failed=["constant"])) == 2
    old = [{"flaw": "leak", "supported": True}, {"flaw": "lag", "supported": False}]
    assert [found(record={"flaws": each})[1] for each in (old, old[1:])] == [
        f"Which flaws does BIC support? {said}." for said in ("Leak", "None")
    ]


def test_further_questions_in_words():
    def row(estimate, **labels):
        return {
            "parameter": "leak",
            "estimate": estimate,
            "low": estimate - 0.1,
            "high": estimate + 0.1,
        } | labels

    careless = [row(0.5, term="mean", careless="without"), row(0.3, term="mean", careless="with")]
    answers = {
        "with_careless": careless,
        "contrasts": [row(size, contrast="a - b") for size in (0.2, 0.05, -0.05, -0.2)],
        "correlations": [
            row(size, trait=name)
            for name, size in (("u", 0.2), ("v", 0.05), ("w", -0.2), ("x", -0.05))
        ],
        "reliabilities": [row(0.8, across="day")],
    }
    text = found(record={"answers": answers})[1:-1]
    assert text[0] == (
        "What do the careless subjects change? The leak is 0.50 (0.40 to 0.60) without "
        "them and 0.30 (0.20 to 0.40) with them."
    )
    assert [each.split("? ")[1][:11] for each in text[1:5]] == [
        "It is not 0",
        "It may be 0",
        "It may be 0",
        "It is not 0",
    ]
    assert text[5].startswith(
        "Does the leak go with a trait? Yes, with u and w. The correlations, at "
        "95% each, are: u, 0.20 (0.10 to 0.30); v"
    )
    assert (
        text[6]
        == "Is the leak stable across day? A subject's true values correlate 0.80 (0.70 to 0.90)."
    )
    answers = {
        "with_careless": [*careless, row(0.1, term="x", careless="with")],
        "correlations": [row(0, trait="u")],
    }
    text = found(record={"answers": answers})[1:-1]
    assert text[0].endswith("? The leak, each unit of x, is 0.10 (0.00 to 0.20) with them.")
    assert "No link is found" in text[1]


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


def test_what_was_fitted_in_an_active_task():
    estimates = pd.DataFrame(
        {"parameter": ["a", "b"], "estimate": 2, "low": 1, "high": 3, "identified": [False, True]}
    )
    method = {"meanings": {"b": "the cost"}, "seed": 4, "priors": {"b": {"low": 0, "high": 9}}}
    method |= {"sampler": "nuts", "fixed": {"a": 1}, "effects": {"b": "age"}, "population": False}
    fit = SimpleNamespace(estimates=estimates, method=method)
    assert active_findings.of_the_model(fit) == [
        "The cost (b) is 2, with a 95% interval from 1 to 3."
    ]
    _, model, posterior = active_findings.methods(fit)
    assert model.endswith("are open. a was fixed at 1. b depended on age.")
    assert (
        posterior
        == "The posterior was found by NUTS, with seed 4. The middle 95% of each prior: b, 0 to 9."
    )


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


def test_a_model_whose_subjects_have_several_peaks_is_said_to_be_unsure():
    models = {"a": {"log_evidence_se": 5.0}, "b": {"log_evidence_se": 1234.4}, "network": {}}
    (said,) = cautions.about_subjects_peaks(models)
    assert said.startswith("in the b model")
    assert "unsure by about 1,234, and its estimates may change with the seed" in said


def test_an_active_task_is_told_in_sentences():
    assert active_task_sentences(ActiveTask.cheap_and_dear(cost=[0.002, 0.04], deadline=7)) == (
        "Each trial has one of 2 hidden states. They were assumed to be equally likely. The "
        "choices are A and B, and pay from 0 to 1, depending on that state. A sample costs 0.002 "
        "from cheap and 0.04 from dear. The deadline is 7 samples."
    )
    said = active_task_sentences(replace(ActiveTask.options(), prior=[0.5, 0.3, 0.2]))
    assert "3 hidden states. The table at the end gives their chances." in said
    assert "A sample costs 0.01. " in said


def methods_of(subjects=1, models=("constant",), held_out=None, bound=None, check=STARTS, **method):
    priors = {"leak": {"low": -0.123, "high": 0.456, "given": True}}
    priors |= {"lapse": {"low": 1e-9, "high": 0.1, "given": False}}
    model = {"held_out_log_likelihood": held_out, "priors": priors}
    model |= {"diagnostics": [{"check": check}]}
    model |= {"variation": [{"parameter": name} for name in ("leak", "leak", "lapse")]}
    fit = {"subjects": [{}] * subjects, "models": dict.fromkeys(models, model), "method": method}
    fit |= {
        "best_model": "constant",
        "bound": {"diagnostics": [], "is_flawless": False} | (bound or {}),
    }
    record = {"fit": fit, "score": {"trial_count": 1_200}, "version": "9"}
    return methods.paragraphs(SimpleNamespace(record=record), SimpleNamespace(meaning=str.upper))


@pytest.mark.parametrize("check", [STARTS, RIDGE])
def test_a_ridge_is_told_in_a_warning_and_in_the_methods(check):
    warnings = cautions.about_a_ridge("rising", [{"check": DRIFT}, {"check": check}])
    assert ["in the rising model some" in each for each in warnings] == [True] * (check == RIDGE)
    text, *_ = methods_of(sampler="ep", check=check)
    assert ("constant model the two starts ended apart" in text) == (check == RIDGE)


def test_the_methods_say_only_what_was_run():
    (plain,) = methods_of(flaws=[])
    assert plain == (
        "We fitted the length and choice of 1,200 trials by 1 subject with hetevidence-gym 9. The "
        "models were constant. They allowed for no flaw. All trials were pooled, and treated as "
        "independent. Models were fitted by maximum likelihood and compared by BIC. Intervals are "
        "95%. Regret is against the exact optimum of the task as stated, found by dynamic "
        "programming."
    )
    text, *references = methods_of(
        2, ["constant", "extrema"], -1.0, {"diagnostics": [{}]}, flaws=["noise", "slips"],
        population=True, sampler="nuts", responses=["confidence", "rt"], excluded=["a", "b"],
        set_aside=["c"], effects={"leak": "age"}, fixed={"lapse": 0.02},
    )  # fmt: skip
    for said in (
        "by 2 subjects with",
        "were constant and extrema, with rivals",
        "for Gaussian noise added at each sample and slips. The likelihood",
        "Confidence was fitted too",
        "Response times were fitted too",
        "excluded 2 further subjects beforehand. The models were fitted without 1 of",
        "The formula for LEAK was leak ~ age. We fixed LAPSE at 0.02.",
        "independently in LEAK and LAPSE, and",
        "were: LEAK, -0.12 to 0.46 (our own choice); LAPSE, 0 to 0.1. Each",
        "two chains of NUTS",
        "in one further model",
        "five folds of whole trials. Each fold",
    ):
        assert said in text
    assert len(references) == 7
    assert "frequencies" in text
    assert "frequencies" not in methods_of(2, population=True, sampler="ep")[0]
    exact, *_ = methods_of(sampler="ep", bound={"is_flawless": True})
    assert "predicted every stop" in exact
    assert not any(word in exact for word in ("NUTS", "further model", "fold", "BIC"))
