"""The opening sentences of a report on fitted subjects."""

from typing import Any

import pandas as pd

from hetevidence_gym.describing import value_text
from hetevidence_gym.experiments.analyses.effects import BOUND, EARLY, FOUND, REVERSED
from hetevidence_gym.experiments.fitting.cautions import in_words, meaning, yardstick_finding
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.result import (
    NETWORK,
    model_table,
    rivals,
)
from hetevidence_gym.experiments.reports.findings import listed
from hetevidence_gym.experiments.reports.subjects import MISTAKES, FitReport, mistakes

_RISE, _FALL = "rise", "fall"
_IMPLIED = {
    "rising": {_RISE},
    "collapsing": {_FALL},
    "rise-and-fall": {_RISE, _FALL},
    "constant": set(),
}


class FitFindings:
    def __init__(self, report: FitReport) -> None:
        self.fit, self.method, self.best = report.fit, report.method, report.best
        self.data, self.stops_freely, self.effects = (
            report.data,
            report.stops_freely,
            report.effects,
        )

    def sentences(self, calls: pd.DataFrame | None) -> list[str]:
        """`calls` holds the verdicts, if there are any."""
        if self.method.get("data_in_doubt"):
            return ["No model or verdict is given, because the choices do not follow the evidence."]
        ranked = model_table(rivals(self.fit["models"])).sort_values("bic")
        count = len(self.fit["subjects"])
        among = "Across" if self.method.get("population") else "Pooled over"
        opening = "The" if count == 1 else f"{among} {count} subjects, the"
        text = f"Which model fits best? {opening} {self.best} model fits best"
        if description := self.fit["models"][self.best].get("description"):
            text += f": it {description}"
        if len(ranked) > 1:
            name, behind = ranked[["model", "bic_above_best"]].iloc[1]
            text += f". Next is {name}, {behind:.1f} BIC points behind"
        findings = [
            f"{text}.{self._disagreement(calls)}",
            *self._effect_findings(),
            *self._flaw_findings(),
        ]
        if self.stops_freely:
            findings.append(self._regret_finding())
        findings += [
            yardstick_finding(m["gain"]) for m in self.fit["models"].values() if "gain" in m
        ]
        if NETWORK in self.fit["models"]:
            network, best = (self.fit["models"][n]["log_likelihood"] for n in (NETWORK, self.best))
            findings.append(
                f"The network, replayed on their sequences with a fitted lapse, has log likelihood "
                f"{network:,.1f}, against {best:,.1f} for the best model."
            )
        return findings

    def _disagreement(self, calls: pd.DataFrame | None) -> str:
        if calls is None:
            return ""
        if self.best not in _IMPLIED:
            return " It has no bound of its own shape to compare with the verdict below." * (
                self.best == "optimal"
            )
        calls = calls[calls["measure"] == BOUND]
        # A reversed collapse is a late rise, and reversed early commitment an early fall.
        clear = calls[calls["finding"].isin((FOUND, REVERSED))]
        rises = (clear["effect"] == EARLY) == (clear["finding"] == FOUND)
        found = {_RISE if each else _FALL for each in rises}
        text = ""
        if lacking := sorted(_IMPLIED[self.best] - found):
            text += (
                f" The verdict below does not confirm its {in_words(lacking)}. The model gains "
                "from any change of its shape, at any step and however small, while the verdict "
                "assumes no shape and asks for 0.05 at 99% between steps where the bound can be "
                "seen."
            )
            if "noise" not in self.method.get("flaws", ()):
                text += " Also, this fit assumed an exact sum, and the verdict does not."
            if self.method.get("population"):
                text += " The model also gains if subjects merely differ in that change."
        if extra := sorted(found - _IMPLIED[self.best]):
            text += (
                f" The verdict below finds a {in_words(extra)}, which this model lacks. It may "
                "hold in one condition only, have another shape than the models', or be too "
                "small to pay for their extra parameters."
            )
        return text

    def _effect_findings(self) -> list[str]:
        effects = self.effects()
        findings: list[str] = []
        for name, rows in effects[effects["term"] != INTERCEPT].groupby("parameter", sort=False):
            clear = (rows["low"] > 0) | (rows["high"] < 0)
            formula = self.method["effects"].get(name)
            absent = any(
                row["parameter"] == name and not row["supported"] for row in self.fit["flaws"]
            )
            if formula is None and findings and (absent or not clear.any()):
                continue  # it was only allowed for
            sizes = listed(
                (
                    f"{r.term} {r.estimate:+.3g} ({r.low:.3g} to {r.high:.3g})"
                    for r in rows.itertuples()
                ),
                8,
            )
            plain = (
                f"Yes, in {clear.sum()} of {len(rows)} terms"
                if clear.any()
                else "No difference is found"
            )
            findings.append(
                f"Does {meaning(name)} depend on "
                f"{formula or self.method['effects']['bound_log10']}? {plain}, at 95% each: "
                f"{sizes}."
            )
        return findings

    def _flaw_findings(self) -> list[str]:
        if not (flaws := self.fit.get("flaws")):
            return []

        def size(row: dict[str, Any]) -> str:
            if row["parameter"].startswith("weight_") and row["parameter"] != "weight_power":
                return ""
            if self.method["population"] and row["low"] < 0 < row["high"]:
                return " (in some subjects, not on average)"
            return f" ({row['parameter']} {row['estimate']:.2g})"

        supported = list(
            dict.fromkeys(row["flaw"] + size(row) for row in flaws if row["supported"])
        )
        return [f"Which flaws do the data support? {in_words(supported).capitalize() or 'None'}."]

    def _regret_finding(self) -> str:
        parts = [(len(trials), mistakes(trials)) for _, trials in self.data.parts.values()]
        losses = ", ".join(
            f"{sum(n * lost[how] for n, lost in parts) / len(self.data):.4f} by {how}"
            for how in MISTAKES
        )
        costs = " or ".join(
            dict.fromkeys(value_text(task.cost) for task in self.data.tasks.values())
        )
        timed = ", with time charged at the best rate" * any(
            t.timing for t in self.data.tasks.values()
        )
        return f"At a cost of {costs} a sample{timed}, the subjects lose {losses}."
