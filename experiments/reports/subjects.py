"""The part of a report that is about fitted subjects."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.describing import value_text
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.analyses.effects import BOUND
from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.evaluation.scoring import action_gaps
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.figures.style import BLACK, common, series, whole_ticks, with_bars
from hetevidence_gym.experiments.fitting.comparison import NETWORK
from hetevidence_gym.experiments.fitting.models import MODELS, FittedRule, make_model
from hetevidence_gym.experiments.fitting.result import (
    FEWEST_TRIALS,
    estimate_table,
    model_table,
    subject_table,
)
from hetevidence_gym.experiments.reports.page import (
    Exhibit,
    Page,
    figure_exhibit,
    sentence,
    table_exhibit,
)
from hetevidence_gym.experiments.trials.table import Trials, as_trials
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import SAMPLE

SUBJECTS = "Subjects and models"
_MOST_SUBJECTS_DRAWN = 19
# The column drawn, its analysis, and its axis label.
_CURVES = {
    "share": (analyses.decision_times, "share of trials"),
    "evidence_log10": (analyses.evidence_at_decision, "evidence at decision (log₁₀)"),
}
Fitted = dict[str, tuple[Trials, dict[str, Any]]]


def add_subjects(page: Page, result: Result) -> None:
    fit, table = result.record["fit"], result.trial_table()
    trials = as_trials(table, result.task)
    rows = table.groupby("subject", sort=False).indices
    own = {each["subject"]: trials.select(rows[each["subject"]]) for each in fit["subjects"]}
    fitted: Fitted = {"all, pooled": (trials, fit["models"])}
    for each in fit["subjects"] if len(own) > 1 else ():
        if each["models"] and len(fitted) <= _MOST_SUBJECTS_DRAWN:
            fitted[f"subject {each['subject']}"] = own[each["subject"]], each["models"]

    models, subjects = model_table(fit["models"]), _subjects(fit["subjects"], own)
    page.notices += map(sentence, fit["warnings"])
    page.findings[1:1] = _findings(fit, models, trials)
    page.sections[SUBJECTS] = [
        table_exhibit(
            "models",
            "The models, all subjects pooled",
            "Lower BIC is better, and a gap under 6 decides little. Held-out likelihood sums five "
            "folds of whole trials; higher is better.",
            models,
        ),
        *_behaviour(fitted),
        table_exhibit(
            "estimates",
            "Pooled estimates",
            "With 95% intervals. A parameter is not identified if its interval is too wide to use.",
            estimate_table(fit["models"]),
        ),
        table_exhibit(
            "subjects",
            "Each subject",
            "Regret is against the optimum for the task's own cost, split by the kind of mistake. "
            f"The best model and the verdicts on the bound need {FEWEST_TRIALS} trials.",
            subjects,
        ),
    ]


def _losses(trials: Trials) -> dict[str, float]:
    sums = np.zeros(3)
    for block in trials.blocks():
        decisions, gaps = block.decisions, action_gaps(block)
        lead = Belief(block.task).p_b(decisions.evidence_log10, decisions.step) * 2 - 1
        stopped = decisions.action != SAMPLE
        wrong_side = (
            np.maximum(0, lead * (1 - 2 * decisions.action))[stopped].sum() * block.task.stake
        )
        sums += max(0, gaps[stopped].sum() - wrong_side), gaps[~stopped].sum(), wrong_side
    names = ("stopping too soon", "sampling too long", "choosing the wrong side")
    return dict(zip(names, (sums / len(trials)).tolist(), strict=True))


def _subjects(subjects: list[dict[str, Any]], own: dict[str, Trials]) -> pd.DataFrame:
    rows = []
    for each in subjects:
        trials = own[each["subject"]]
        calls = {}
        if each["models"]:
            verdict = analyses.verdict(trials, trials.task)
            calls = dict(verdict[verdict["measure"] == BOUND][["effect", "finding"]].to_numpy())
        rows.append(_losses(trials) | calls)
    return pd.concat(
        [subject_table(subjects).drop(columns="unfinished"), pd.DataFrame(rows)], axis=1
    )


def _findings(fit: dict[str, Any], models: pd.DataFrame, trials: Trials) -> list[str]:
    ranked = models[models["model"].isin(MODELS)].sort_values("bic")
    losses = ", ".join(f"{lost:.4f} by {how}" for how, lost in _losses(trials).items())
    findings = [
        f"At a cost of {value_text(trials.task.cost)} a sample, the subjects lose {losses}.",
        f"Pooled over {len(fit['subjects'])} subjects, the {fit['best_model']} model fits best; "
        f"{ranked['model'].iloc[1]} is next, {ranked['bic_above_best'].iloc[1]:.1f} BIC points "
        "behind.",
    ]
    if NETWORK in fit["models"]:
        network, best = (
            fit["models"][name]["log_likelihood"] for name in (NETWORK, fit["best_model"])
        )
        findings.append(
            f"The network, replayed on their sequences with a fitted lapse, has log likelihood "
            f"{network:,.1f}, against {best:,.1f} for the best model."
        )
    return findings


def _predictions(trials: Trials, models: dict[str, Any]) -> pd.DataFrame:
    longest, curves = int(trials.samples.max()), {}
    for name in MODELS:
        values = {key: each["estimate"] for key, each in models[name]["estimates"].items()}
        rule = FittedRule(
            trials.task, make_model(name, trials.task, longest), {"overrun": 0} | values
        )
        curves[name] = analyses.expected_evidence_at_decision(rule)
    return pd.concat(curves, names=["source", None]).reset_index(level=0)


def _draw(ax: Axes, observed: pd.DataFrame, predicted: pd.DataFrame, column: str) -> None:
    shown = observed if column == "share" else common(observed)
    last = common(observed)["samples"].max()
    for index, name in enumerate(MODELS):
        curve = predicted[(predicted["source"] == name) & (predicted["samples"] <= last)]
        ax.plot(curve["samples"], curve[column], label=name, mfc="none", lw=1, **series(index))  # type: ignore[arg-type]
    shown = shown[shown["samples"] <= last]
    with_bars(ax, shown["samples"], shown, column, color=BLACK, label="observed, 95%")
    ax.set(xlabel="samples taken", ylabel=_CURVES[column][1])
    whole_ticks(ax)


def _behaviour(fitted: Fitted) -> list[Exhibit]:
    predicted = {name: _predictions(*each) for name, each in fitted.items()}
    exhibits = []
    for column, (analysis, label) in _CURVES.items():
        observed = {name: analysis(trials, trials.task) for name, (trials, _) in fitted.items()}
        panels = {
            name: partial(_draw, observed=observed[name], predicted=predicted[name], column=column)
            for name in fitted
        }
        numbers = {
            name: pd.concat([observed[name].assign(source="observed"), predicted[name]])
            for name in fitted
        }
        exhibits.append(
            figure_exhibit(
                f"models_{analysis.__name__}",
                f"Observed and fitted: {analysis.__name__.replace('_', ' ')}",
                f"The {label} by samples taken. Lines are each fitted model's exact behaviour on "
                "independent samples of the task, so they can miss data whose sequences were drawn "
                f"some other way. At most {_MOST_SUBJECTS_DRAWN} subjects are drawn.",
                panel_grid(panels),
                pd.concat(numbers, names=["subject", None]).reset_index(level=0),
            )
        )
    return exhibits
