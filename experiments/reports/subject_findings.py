"""What a report on fitted subjects says in words: its opening sentences, and its findings."""

from typing import Any

import pandas as pd
from scipy.special import ndtri

from hetevidence_gym.describing import value_text
from hetevidence_gym.experiments.fitting.bound.calls import (
    FOUND,
    REVERSED,
    SMALLEST_EFFECT_LOG10,
)
from hetevidence_gym.experiments.fitting.bound.shape import bound_table
from hetevidence_gym.experiments.fitting.cautions import in_words, yardstick_finding
from hetevidence_gym.experiments.fitting.comparison import NETWORK, failed_models, gaps, rivals
from hetevidence_gym.experiments.fitting.draws import MEAN
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.estimates import MOSTLY_PRIOR
from hetevidence_gym.experiments.fitting.flaws import CANNOT_TELL
from hetevidence_gym.experiments.fitting.prepared import OF_THE_LEVEL
from hetevidence_gym.experiments.fitting.tables import answer_table, diagnostic_table, model_table
from hetevidence_gym.experiments.reports.page import sentence
from hetevidence_gym.experiments.reports.subjects import MISTAKES, FitReport, mistakes
from hetevidence_gym.experiments.reports.wording import listed, written
from hetevidence_gym.experiments.trials.intervals import BORDERLINE_SDS, Z95

# For each row of `Fit.bound`: when it is, the move that counts as found, and the opposite one.
_CHANGES = {"early_rise": ("early", "rises", "falls"), "late_fall": ("late", "falls", "rises")}
_IMPLIED = {
    "constant": set(),
    "rising": {"rises"},
    "collapsing": {"falls"},
    "rise-and-fall": {"rises", "falls"},
}


def _size(row: Any) -> str:
    return written("fits", "size", row=row)


class FitFindings:
    def __init__(self, report: FitReport) -> None:
        self.report, self.names = report, report.names
        self.fit, self.method, self.best = report.fit, report.method, report.best
        self.failed = failed_models(self.fit["models"])
        self.bound = bound_table(self.fit["bound"]) if "bound" in self.fit else None

    def opening(self) -> list[str]:
        """Three to five sentences: the answer, how sure it is, and the chief doubt."""
        score, count = self.report.result.record["score"], len(self.fit["subjects"])
        sentences = [
            f"In {score['trial_count']:,} trials, {count:,} subject{'s' if count > 1 else ''} took "
            f"{score['mean_samples']:.1f} samples of evidence on average before choosing."
        ]
        if self.method.get("data_in_doubt"):
            doubt = "Nothing is concluded, because the choices do not follow the evidence."
            return [doubt, *sentences, "The notice below gives the likely cause."]
        sentences += [self._bound_sentence(), *self._effect_answers()[:1], self._model_sentence()]
        if failed := list(diagnostic_table(self.fit).query("not passed")["model"].unique()):
            doubt = f"The fit of {in_words(failed)} failed its own checks"
            return [f"{doubt}, so nothing is called from it.", *sentences]
        return [*sentences, self._chief_doubt()]

    def findings(self) -> list[str]:
        if self.method.get("data_in_doubt"):
            return ["No model or verdict is given, because the choices do not follow the evidence."]
        findings = [self._model_finding(), *self._effect_findings(), *self._flaw_findings()]
        findings += self._careless_findings() + self._asked_findings()
        if self.report.stops_freely:
            findings.append(self._regret_finding())
        models = self.fit["models"]
        findings += [yardstick_finding(each["gain"]) for each in models.values() if "gain" in each]
        if NETWORK in models:
            network, best = (models[name]["log_likelihood"] for name in (NETWORK, self.best))
            findings.append(
                f"The network, replayed on their sequences with a fitted lapse, has log likelihood "
                f"{network:,.1f}, against {best:,.1f} for the best model."
            )
        return findings

    def _bound_sentence(self) -> str:
        if not self.report.stops_freely:
            return "The experimenter ended every trial, so nothing is said of stopping."
        assert self.bound is not None
        return written("fits", "bound", rows=self.bound, changes=_CHANGES)

    def _model_sentence(self) -> str:
        models, description = self.fit["models"], self.fit["models"][self.best]["description"]
        if self.failed:
            return "No model is named best."
        return written(
            "fits",
            "leading_model",
            best=self.best,
            description=description,
            behind=gaps(models, self.best),
            has_another_shape=bool(self._disagreement()),
        )

    def _chief_doubt(self) -> str:
        doubts = self.method["doubts"]
        if any("fails to reproduce" in each for each in doubts[:1]):
            return "The chief doubt is that even this model fails to reproduce parts of the data."
        if doubts:
            return f"The chief doubt is that {doubts[0].partition('. ')[0]}."
        if self._disagreement():
            return "The chief doubt is that this model's shape is not the one found for the bound."
        if unsure := [row["flaw"] for row in self.fit["flaws"] if row["call"] == CANNOT_TELL]:
            return (
                "The chief doubt is that the data leave open the size of some of the subjects' "
                f"flaws ({in_words(list(dict.fromkeys(unsure)))}); the intervals allow for that."
            )
        return "The chief doubt is that all this holds only if the task was as stated below."

    def _model_finding(self) -> str:
        if self.failed:
            failed = in_words(self.failed)
            return f"Which model fits best? None is named, since the fit of {failed} failed."
        models, gap, by_bic = rivals(self.fit["models"]), None, None
        if len(models) > 1 and "log_evidence" in models[self.best]:
            gap = gaps(models, self.best)[0]
        elif len(models) > 1:  # an earlier release compared by BIC
            by_bic = model_table(models).sort_values("bic").iloc[1]
        finding = written(
            "fits",
            "best_model",
            best=self.best,
            description=models[self.best].get("description"),
            subjects=len(self.fit["subjects"]),
            is_population=self.method.get("population"),
            gap=gap,
            by_bic=by_bic,
        )
        return f"{finding} {self._disagreement()}".strip()

    def _disagreement(self) -> str:
        """A model's name can suggest another shape than the wide model finds. That one counts."""
        if self.bound is None or self.best not in _IMPLIED or len(rivals(self.fit["models"])) == 1:
            return ""
        found = {
            _CHANGES[row.Index][1 if row.call == FOUND else 2]
            for row in self.bound.itertuples()
            if row.call in (FOUND, REVERSED)
        }
        return written(
            "fits",
            "disagreement",
            lacking=sorted(_IMPLIED[self.best] - found),
            extra=sorted(found - _IMPLIED[self.best]),
            smallest_effect=SMALLEST_EFFECT_LOG10,
            assumed_exact="noise" not in self.method["flaws"],
        )

    def _effects(self) -> list[tuple[str, str, pd.DataFrame]]:
        """Each parameter, its formula and its terms. A confound is here only if it is clear."""
        found: list[tuple[str, str, pd.DataFrame]] = []
        effects = self.report.effects()
        effects = effects[effects["term"] != INTERCEPT]
        effects = effects.assign(clear=(effects["low"] > 0) | (effects["high"] < 0))
        for name, rows in effects.groupby("parameter", sort=False):
            formula = self.method["effects"].get(name)
            if formula is not None or not found or rows["clear"].any():
                found.append((name, formula or self.method["effects"][OF_THE_LEVEL], rows))
        return [] if self.best in self.failed else found

    def _term_sizes(self, rows: pd.DataFrame, most: int) -> str:
        def described(row: Any) -> str:
            text = (
                f"{self.names.term(row.term)} {row.estimate:+.3g} ({row.low:.3g} to {row.high:.3g}"
            )
            if row.prior_share >= MOSTLY_PRIOR:
                return f"{text}, mostly the prior)"
            if abs(abs(ndtri(row.p_above_0)) - Z95) < BORDERLINE_SDS:
                return f"{text}, borderline)"
            return f"{text})"

        return listed(map(described, rows.astype({"p_above_0": float}).itertuples()), most)

    def _effect_answers(self) -> list[str]:
        answers = []
        for name, formula, rows in self._effects():
            meaning = self.names.meaning(name)
            if rows["clear"].any():
                sizes = self._term_sizes(rows[rows["clear"]], 3)
                answers.append(f"{meaning[0].upper()}{meaning[1:]} depends on {formula}: {sizes}.")
            else:
                answers.append(f"No difference by {formula} is found in {meaning}.")
        return answers

    def _effect_findings(self) -> list[str]:
        findings = []
        for name, formula, rows in self._effects():
            plain = "No difference is found"
            if rows["clear"].any():
                plain = f"Yes, in {rows['clear'].sum()} of {len(rows)} terms"
            findings.append(
                f"Does {self.names.meaning(name)} depend on {formula}? {plain}, at 95% each: "
                f"{self._term_sizes(rows, 8)}."
            )
        return findings

    def _careless_findings(self) -> list[str]:
        table = answer_table(self.fit.get("answers", {}), "with_careless")
        if table.empty:
            return []
        effects = table[table["term"] != MEAN]
        sizes = [
            f"{self.names.meaning(name)}{'' if term == MEAN else f', {self.names.term(term)},'} is "
            + " and ".join(f"{_size(row)} {row.careless} them" for row in rows.itertuples())
            for (name, term), rows in (effects if len(effects) else table).groupby(
                ["parameter", "term"], sort=False
            )
        ]
        return [f"What do the careless subjects change? {sentence(listed(sizes, 4))}"]

    def _asked_findings(self) -> list[str]:
        answers, findings = self.fit.get("answers", {}), []
        for row in answer_table(answers, "contrasts").itertuples():
            plain = "It is not 0" if row.low > 0 or row.high < 0 else "It may be 0"
            findings.append(
                f"What is {row.contrast} in {self.names.meaning(row.parameter)}? {plain}: "
                f"{_size(row)}."
            )
        for name, rows in answer_table(answers, "correlations").groupby("parameter", sort=False):
            sizes = listed((f"{row.trait}, {_size(row)}" for row in rows.itertuples()), 12)
            clear = rows["trait"][(rows["low"] > 0) | (rows["high"] < 0)]
            plain = f"Yes, with {in_words(list(clear))}" if len(clear) else "No link is found"
            findings.append(
                f"Does {self.names.meaning(name)} go with a trait? {plain}. The correlations, at "
                f"95% each, are: {sizes}."
            )
        for row in answer_table(answers, "reliabilities").itertuples():
            findings.append(
                f"Is {self.names.meaning(row.parameter)} stable across {row.across}? A subject's "
                f"true values correlate {_size(row)}."
            )
        return findings

    def _flaw_findings(self) -> list[str]:
        if not (flaws := self.fit.get("flaws")) or self.best in self.failed:
            return []
        if "call" not in flaws[0]:  # an earlier release judged them by BIC
            supported = list(dict.fromkeys(row["flaw"] for row in flaws if row["supported"]))
            return [f"Which flaws does BIC support? {in_words(supported).capitalize() or 'None'}."]
        words = {"meaning": self.names.meaning, "with_choices": self.names.with_choices}
        return [written("fits", "flaws", rows=flaws, **words)]

    def _regret_finding(self) -> str:
        data = self.report.data
        parts = [(len(trials), mistakes(trials)) for _, trials in data.parts.values()]
        losses = ", ".join(
            f"{sum(n * lost[how] for n, lost in parts) / len(data):.4f} by {how}"
            for how in MISTAKES
        )
        costs = " or ".join(dict.fromkeys(value_text(task.cost) for task in data.tasks.values()))
        timed = any(task.timing for task in data.tasks.values())
        charged = ", with time charged at the best rate" if timed else ""
        return f"At a cost of {costs} a sample{charged}, the subjects lose {losses}."
