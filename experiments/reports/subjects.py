"""The part of a report that is about fitted subjects."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.analyses.effects import BOUND
from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.evaluation.scoring import (
    Tally,
    action_gaps,
    solution_of,
    trial_regrets,
)
from hetevidence_gym.experiments.figures.fits import draw_against_optimum
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.fitting.bound.shape import bound_table
from hetevidence_gym.experiments.fitting.comparison import NETWORK
from hetevidence_gym.experiments.fitting.tables import (
    answer_table,
    by_subject,
    diagnostic_table,
    effect_table,
    estimate_table,
    model_table,
    subject_table,
)
from hetevidence_gym.experiments.inference.infer import RIDGE
from hetevidence_gym.experiments.observers import MODELS
from hetevidence_gym.experiments.reports import predictions
from hetevidence_gym.experiments.reports.names import Names
from hetevidence_gym.experiments.reports.page import Exhibit, figure_exhibit, table_exhibit
from hetevidence_gym.experiments.reports.wording import written
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.normative import Belief

SUBJECTS = "Subjects and models"
MISTAKES = ("stopping too soon", "sampling too long", "choosing the wrong side")
_ANSWERS = {
    "with_careless": (
        "With and without the careless subjects",
        "The best model, fitted both ways, with 95% intervals. Every other result about the models "
        "is without them. The table of subjects says why each was flagged.",
    ),
    "contrasts": ("Contrasts", "Sums of the effects above, with 95% intervals."),
    "correlations": (
        "Correlations with traits",
        "Of subjects' true values, from a model of the population that includes the trait, with "
        "95% intervals. They are not corrected for the number of traits.",
    ),
    "reliabilities": (
        "Reliability",
        "The correlation between a subject's true values in two parts of the study, with a 95% "
        "interval. The signal share is about how much of the spread in subjects' estimates, from "
        "all their trials, would be real and not error.",
    ),
}


class FitReport:
    def __init__(self, result: Result) -> None:
        self.result, self.fit = result, result.record["fit"]
        self.method, self.best = self.fit.get("method", {}), self.fit["best_model"]
        self.names = Names(self.fit)
        self.data: Dataset = as_dataset(result.trial_table(), result.tasks)
        self.modelled = self.data
        if self.method.get("set_aside"):
            self.modelled = as_dataset(result.modelled_trials(), result.tasks)
        self.stops_freely = not self.data.gathered(lambda trials: trials.imposed).all()

    def _has(self, name: str) -> bool:
        return name in self.result.record["sha256"]

    def effects(self) -> pd.DataFrame:
        table = effect_table(self.fit["models"])
        return table[table["model"] == self.best]

    def jobs(self) -> list[Callable[[], list[Exhibit]]]:
        """Each makes some exhibits. They are in the order of the page."""
        jobs: list[Callable[[], list[Exhibit]]] = [self._bound, self._models, self._best]
        jobs.append(self._answers)
        if self.stops_freely:
            jobs.append(partial(predictions.by_model, self.result, self.modelled))
        if self._has("response_predictions.csv"):
            jobs.append(partial(predictions.of_responses, self.result))
        jobs += [self._subjects, self._checks]
        subjects = len(self.modelled.subjects[1])
        if self.stops_freely and subjects > 1 and self._has("subject_predictions.csv"):
            parts = -(
                -min(subjects, predictions.MOST_SUBJECTS_DRAWN) // predictions.SUBJECTS_A_FIGURE
            )
            jobs.append(partial(predictions.subject_means, self.result, self.modelled))
            jobs += [
                partial(predictions.by_subject, self.result, self.modelled, n) for n in range(parts)
            ]
        return jobs

    def _bound(self) -> list[Exhibit]:
        if "bound" not in self.fit or not self.stops_freely:
            return []
        table = bound_table(self.fit["bound"]).reset_index()
        caption = (
            "From one wide model of all the trials, which assumes no shape and allows for every "
            "flaw. Each change is between the middle of the trial and the step given. Intervals "
            "are 99%, and a change is called if its interval excludes 0 and it is at least 0.05."
        )
        shown = table.assign(change=table["change"].str.replace("_", " "))
        return [table_exhibit("bound_shape", "Does the bound move", caption, table, shown)]

    def _answers(self) -> list[Exhibit]:
        tables = {kind: answer_table(self.fit.get("answers", {}), kind) for kind in _ANSWERS}
        return [
            table_exhibit(kind, *_ANSWERS[kind], table)
            for kind, table in tables.items()
            if len(table)
        ]

    def _checks(self) -> list[Exhibit]:
        if (table := diagnostic_table(self.fit)).empty:
            return []
        caption = written("captions", "checks", has_ridge=(table["check"] == RIDGE).any())
        return [table_exhibit("diagnostics", "The fit's checks on itself", caption, table)]

    def _models(self) -> list[Exhibit]:
        table, exhibits = model_table(self.fit["models"]), []
        caption = written(
            "captions",
            "models",
            descriptions={
                name: each.get("description") or MODELS[name].description
                for name, each in self.fit["models"].items()
                if name in MODELS or "description" in each
            },
            by_evidence="log_evidence" in table,
            held_out=table["held_out_log_likelihood"].notna().any(),
        )
        shown = table.dropna(axis=1, how="all")
        exhibits.append(table_exhibit("models", "The models", caption, table, shown))
        if "frequency" in table and len(table) > 1:
            caption = (
                "This asks another question than the table: if subjects follow different models, "
                "which do most follow? A model can be commonest and still not the best for all, if "
                "it fails badly for a few."
            )
            figure = panel_grid({"": partial(figures.draw_model_frequencies, table=table)})
            numbers = table[["model", "frequency", "protected_exceedance"]]
            exhibits.append(
                figure_exhibit(
                    "model_frequencies", "How common each model is", caption, figure, numbers
                )
            )
        return exhibits

    def _best(self) -> list[Exhibit]:
        estimates, effects, exhibits = estimate_table(self.fit["models"]), self.effects(), []
        if len(effects):
            effects = effects.assign(words=effects["term"].map(self.names.term))
            panels = {
                self.names.meaning(name): partial(figures.draw_effects, table=rows)
                for name, rows in effects.groupby("parameter", sort=False)
            }
            caption = (
                f"In the {self.best} model, with 95% intervals. Each level is set against the "
                "first in alphabetical order."
            )
            exhibits += [
                figure_exhibit(
                    "effects_on_parameters",
                    "Effects",
                    caption,
                    panel_grid(panels, share=False, columns=2),
                    effects,
                ),
                table_exhibit(
                    "effect_sizes",
                    "Effects as numbers",
                    "On a log scale, an effect is a log ratio.",
                    effects,
                    effects.assign(term=effects["words"])
                    .drop(columns=["model", "words"])
                    .dropna(axis=1, how="all"),
                ),
            ]
        own = estimates[estimates["model"] == self.best].drop(columns="model")
        shown = own.dropna(axis=1, how="all").assign(
            meaning=own["parameter"].map(self.names.meaning)
        )
        if of_network := self.fit["models"].get(NETWORK, {}).get("as_subject"):
            estimated = {name: row["estimate"] for name, row in of_network.items()}
            shown["the network's"] = own["parameter"].map(estimated)
        caption = written("captions", "estimates", with_network=bool(of_network))
        exhibits.append(
            table_exhibit("estimates", f"The {self.best} model", caption, estimates, shown)
        )
        if flaws := self.fit.get("flaws"):
            caption = "A flaw is supported if the best model's BIC is worse without it."
            shown = table = pd.DataFrame(flaws)
            if "call" in table:
                caption = (
                    "A flaw is present if its whole 95% interval is further from none than "
                    "“negligible”, and negligible if it is all nearer. It is in some subjects if "
                    "they differ by over twice that."
                )
                shown = table.drop(columns=["supported", "bic_gain"])
            exhibits.append(table_exhibit("flaws", "The subjects' flaws", caption, table, shown))
        if self._has("regret_sources.csv") and self.stops_freely:
            table = self.result.table("regret_sources.csv")
            caption = (
                "The regret of the fitted model, by simulation. “Bound” is what its way of "
                "stopping would lose with no flaw, and the rest is what each flaw adds. A flaw "
                "can have a negative share, as when a lag makes up for a low bound."
            )
            figure = panel_grid({"": partial(figures.draw_regret_sources, table=table)})
            exhibits.append(
                figure_exhibit(
                    "regret_sources", "Where the regret comes from", caption, figure, table
                )
            )
        return exhibits

    def _scores(self) -> pd.DataFrame:
        """A row a subject and condition."""
        rows: list[dict[str, Any]] = []
        for condition, (at, trials) in self.data.parts.items():
            for subject, own in (
                self.data.labels.iloc[at].groupby("subject", sort=False).indices.items()
            ):
                if not len(some := trials.select(own).finished()):
                    continue
                score = Tally().add(some, trial_regrets(some)).score()
                numbers = {
                    name: getattr(score, name) for name in ("trial_count", "mean_samples", "regret")
                }
                rows.append({"subject": subject, "condition": condition} | numbers | mistakes(some))
        return pd.DataFrame(rows)

    def _subjects(self) -> list[Exhibit]:
        scores, exhibits = self._scores(), []
        if self.stops_freely:
            optima = [
                {"condition": name, "mean_samples": solution_of(task).mean_samples, "regret": 0.0}
                for name, task in self.data.tasks.items()
            ]
            table = pd.concat([scores, pd.DataFrame(optima)])[
                ["condition", "subject", "mean_samples", "regret"]
            ]
            panels = {
                name: partial(draw_against_optimum, table=rows)
                for name, rows in table.groupby("condition", sort=False)
            }
            caption = "Left of the star is hastier than is optimal, and right of it is slower."
            exhibits.append(
                figure_exhibit(
                    "against_optimum",
                    "Each subject against the optimum",
                    caption,
                    panel_grid(panels),
                    table,
                )
            )
        if self.method.get("population"):
            table = by_subject(self.fit["subjects"], estimate_table)
            varied = {row["parameter"] for row in self.fit["models"][self.best]["variation"]}
            table = table[(table["model"] == self.best) & table["parameter"].isin(varied)]
            panels = {
                self.names.meaning(name): partial(figures.draw_subject_estimates, table=rows)
                for name, rows in table.groupby("parameter", sort=False)
            }
            caption = (
                "With 95% intervals. One with few trials is pulled towards the mean. A bar that "
                "leaves the frame goes on beyond it; the CSV has its limits. Do not test these "
                "numbers against groups or traits in a second step: use an effect or a correlation."
            )
            if panels:
                figure = panel_grid(panels, share=False, columns=3)
                exhibits.append(
                    figure_exhibit(
                        "subject_estimates", "How subjects differ", caption, figure, table
                    )
                )
        lost = (
            scores[list(MISTAKES)]
            .mul(scores["trial_count"], axis=0)
            .groupby(scores["subject"])
            .sum()
        )
        table = subject_table(self.fit["subjects"]).drop(columns="unfinished")
        if not table["flag"].any():
            table = table.drop(columns="flag")
        table = table.join(
            lost.div(table.set_index("subject")["trial_count"], axis=0), on="subject"
        )
        caption = (
            "Regret is against the optimum for the task's own cost, split by the kind of mistake."
        )
        if self.stops_freely and not self.method.get("population"):
            table = table.join(self._own_verdicts(), on="subject")
        exhibits.append(table_exhibit("subjects", "Each subject's scores", caption, table))
        if self._has("participants.csv"):
            caption = "Points are worked out from the task, and leave out practice."
            people = self.result.table("participants.csv")
            exhibits.append(
                table_exhibit("participants", "Participants and their bonus", caption, people)
            )
        return exhibits

    def _own_verdicts(self) -> pd.DataFrame:
        """For the subjects who have a fit of their own."""
        calls, subject = {}, self.data.subjects[0]
        for index, each in enumerate(self.fit["subjects"] if subject.any() else ()):
            if each["models"] and len(set(self.data.tasks.values())) == 1:
                own = self.data.select(np.flatnonzero(subject == index))
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    found = analyses.verdict(own, self.result.task).set_index("effect")
                calls[each["subject"]] = found["finding"][found["measure"] == BOUND]
        return pd.DataFrame(calls).T


def mistakes(trials: Trials) -> dict[str, float]:
    sums = np.zeros(3)
    for chunk in trials.chunks():
        decisions, gaps = chunk.decisions, action_gaps(chunk)
        stopped = decisions.action != SAMPLE
        p_b = Belief(chunk.task).p_b(decisions.evidence_log10[stopped], decisions.step[stopped])
        pay = solution_of(chunk.task).prices.choices(p_b)
        wrong_side = (np.maximum(*pay) - np.choose(decisions.action[stopped], pay)).sum()
        sums += max(0, gaps[stopped].sum() - wrong_side), gaps[~stopped].sum(), wrong_side
    return dict(zip(MISTAKES, (sums / len(trials)).tolist(), strict=True))
