"""The fits of several models to one data set, as the records and tables that a `Fit` holds."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting import estimates, predictive
from hetevidence_gym.experiments.fitting.comparison import NETWORK
from hetevidence_gym.experiments.fitting.draws import MEAN, draw_table, draws_by_parameter
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.flaws import flaw_rows
from hetevidence_gym.experiments.fitting.frequencies import Frequencies, model_frequencies
from hetevidence_gym.experiments.fitting.model_fit import EP, ModelFit, fit_models
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.fitting.replayed_network import ReplayedNetwork
from hetevidence_gym.experiments.fitting.simulation import (
    FittedPart,
    planned_sequences,
    simulated_table,
)
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parameter import LEVEL
from hetevidence_gym.experiments.observers.stages.overrun import OVERRUN, Overrun
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress
from hetevidence_gym.experiments.trials.intervals import Z95

Record = dict[str, Any]
_MOST_SETS_PLAYED = 1_000  # draws times cells, since each set of values has a table
_SUBJECTS_AS_THE_UNIT = 10  # with fewer, an interval treats the trials as independent


class Fitted:
    @classmethod
    def of(
        cls,
        prepared: PreparedData,
        models: Sequence[Model],
        seed: int = 0,
        on_progress: OnProgress = ignore_progress,
        sampler: str = EP,
    ) -> "Fitted":
        return cls(prepared, fit_models(prepared, models, seed, on_progress, sampler), seed)

    def __init__(self, prepared: PreparedData, fits: dict[str, ModelFit], seed: int) -> None:
        self.prepared, self.fits, self.seed = prepared, fits, seed
        self.draws = {name: draws_by_parameter(each) for name, each in self.fits.items()}
        self._held_out: dict[str, Floats] = {}
        self._predicted: dict[str, pd.DataFrame] = {}

    def _scores(self, log_likelihood: float, parameters: int, held: float | None) -> Record:
        return {
            "parameters": parameters,
            "log_likelihood": log_likelihood,
            "bic": float(parameters * np.log(len(self.prepared.data)) - 2 * log_likelihood),
            "held_out_log_likelihood": held,
        }

    @property
    def best(self) -> str:
        return max(self.fits, key=lambda name: self.fits[name].posterior.log_evidence)

    @cached_property
    def frequencies(self) -> Frequencies | None:
        if self.prepared.subject_count == 1:
            return None
        evidence = [each.posterior.subject_evidence for each in self.fits.values()]
        return model_frequencies(np.column_stack(evidence))

    def hold_out(self, fold: Ints, on_progress: OnProgress = ignore_progress) -> None:
        for name, fit in self.fits.items() if fold.any() else ():
            self._held_out[name] = fit.held_out(fold, np.random.default_rng([self.seed, 4]))
            on_progress(len(self._held_out) / len(self.fits))

    def models(self, agent: Any = None, fold: Ints | None = None) -> dict[str, Record]:
        records: dict[str, Record] = {}
        for index, (name, fit) in enumerate(self.fits.items()):
            posterior, draws = fit.posterior, self.draws[name]
            held = float(self._held_out[name].sum()) if self._held_out else None
            records[name] = self._scores(posterior.log_likelihood, fit.parameter_count, held) | {
                "log_evidence": posterior.log_evidence,
                "log_evidence_se": posterior.log_evidence_se,
                "description": fit.problem.model.description,
                "meanings": {each.name: each.meaning for each in fit.problem.declared},
                "priors": {each.parameter.name: each.prior_summary for each in fit.problem.free},
                "estimates": estimates.means(fit, draws),
                "effects": estimates.effects(draws),
                "variation": estimates.variation(fit, draws),
                "diagnostics": fit.diagnostics,
            }
            if self.frequencies is not None:
                records[name]["frequency"] = float(self.frequencies.frequency[index])
                records[name]["protected_exceedance"] = float(
                    self.frequencies.protected_exceedance[index]
                )
        if agent is not None:
            records[NETWORK] = self._network(agent, fold, records[self.best]["estimates"])
        return records

    def _network(self, agent: Any, fold: Ints | None, of_best: Record) -> Record:
        network = ReplayedNetwork(agent, self.prepared.data)
        lapse, own = network.best_lapse(), {}
        held = (
            network.held_out(fold) + self._overruns if self._held_out and fold is not None else None
        )
        if OVERRUN.name in of_best:
            own[OVERRUN.name] = of_best[OVERRUN.name]
        total = float(network.by_trial(lapse).sum()) + self._overruns
        return self._scores(total, 1 + len(own), held) | {
            "description": "is the trained network, shown the same sequences",
            "estimates": {"lapse": network.estimate(lapse)} | own,
        }

    @cached_property
    def _overruns_by_trial(self) -> Floats:
        """Networks are not scored on sampling past the deadline, so they get the best model's."""
        fit, found = self.fits[self.best], np.zeros(len(self.prepared.data))
        for part in self.prepared.parts:
            values = fit.values_in(part, fit.posterior.points.means[None])
            own = {OVERRUN.name: values[OVERRUN.name][part.cell]}
            found[part.rows] = Overrun().log_factor(own, part.seen)
        return found

    @property
    def _overruns(self) -> float:
        return float(self._overruns_by_trial.sum())

    def yardstick(self, name: str, fold: Ints, on_progress: OnProgress) -> Record:
        """The record of a small GRU. Its gain is over the model that predicts best."""
        from hetevidence_gym.experiments.fitting.yardstick import held_out_by_gru, units_of

        units, data = units_of(name), self.prepared.data
        held, weights = held_out_by_gru(data, fold, units, self.seed, on_progress)
        held += self._overruns_by_trial
        rival = max(self._held_out, key=lambda each: self._held_out[each].sum())
        gains = held - self._held_out[rival]
        if len(data.subjects[1]) >= _SUBJECTS_AS_THE_UNIT:
            gains = np.bincount(data.subjects[0], gains).astype(float)
        gain, half = float(gains.sum()), float(Z95 * gains.std() * np.sqrt(len(gains)))
        return self._scores(0.0, weights, float(held.sum())) | {
            "log_likelihood": None,
            "bic": None,
            "description": f"is a network of {units} units fitted to the actions, as a yardstick",
            "estimates": {},
            "gain": {"over": rival, "gain": gain, "low": gain - half, "high": gain + half},
        }

    def subjects(self) -> list[tuple[str, dict[str, Record]]]:
        """Each subject's likeliest model, and its own records within the population fits."""
        assert self.frequencies is not None
        records: list[dict[str, Record]] = [{} for _ in range(self.prepared.subject_count)]
        for name, fit in self.fits.items():
            (own,) = fit.likelihood.values(fit.posterior.points.means[None])
            held = (
                np.bincount(self.prepared.subject, self._held_out[name]) if self._held_out else None
            )
            for index, rows in enumerate(estimates.of_subjects(fit)):
                records[index][name] = {
                    "log_likelihood": float(own[index]),
                    "bic": float(-2 * fit.posterior.subject_evidence[index]),
                    "held_out_log_likelihood": None if held is None else float(held[index]),
                    "estimates": rows,
                }
        likeliest = [list(self.fits)[k] for k in self.frequencies.membership.argmax(axis=1)]
        return list(zip(likeliest, records, strict=True))

    @property
    def flaws_allowed(self) -> list[str]:
        free = (each.parameter for fit in self.fits.values() for each in fit.problem.free)
        return list(dict.fromkeys(each.flaw for each in free if each.flaw))

    def flaws(self) -> list[Record]:
        fit, draws = self.fits[self.best], self.draws[self.best]
        return flaw_rows(fit, draws, estimates.means(fit, draws))

    def draw_table(self) -> pd.DataFrame:
        tables = {name: draw_table(each) for name, each in self.draws.items()}
        return pd.concat(tables, names=["model", None]).reset_index(level=0).reset_index(drop=True)

    @cached_property
    def _planned(self) -> list[Any]:
        return [planned_sequences(self.prepared.data, part) for part in self.prepared.parts]

    @property
    def has_own_sequences(self) -> bool:
        return all(each is not None for each in self._planned)

    def _parts(self, name: str, draws: int, rng: np.random.Generator) -> list[FittedPart]:
        fit = self.fits[name]
        cells = max(len(part.example) for part in self.prepared.parts)
        points = fit.posterior.points.draw(min(draws, max(_MOST_SETS_PLAYED // cells, 1)), rng)
        each_part = zip(self.prepared.parts, fit.problem.models, self._planned, strict=True)
        return [
            FittedPart(model, fit.values_in(part, points), part, planned)
            for part, model, planned in each_part
        ]

    def simulate(self, name: str, rng: np.random.Generator) -> pd.DataFrame:
        return simulated_table(self.prepared.data, self._parts(name, 1, rng), rng)

    def predicted(self, name: str) -> pd.DataFrame:
        if name not in self._predicted:
            data, rng = self.prepared.data, np.random.default_rng([self.seed, 5])
            parts = self._parts(name, predictive.repeats_for(data), rng)
            self._predicted[name] = predictive.predicted(data, parts, rng)
        return self._predicted[name]

    @cached_property
    def predictions(self) -> dict[str, pd.DataFrame]:
        """Stored, because a report cannot rebuild a model that was the user's own code."""
        by_model = {
            name: predictive.curves(self.predicted(name), ["condition"]) for name in self.fits
        }
        tables = {
            "predictions": pd.concat(by_model, names=["model", None]).reset_index(level=0),
            "subject_predictions": predictive.curves(
                self.predicted(self.best), ["subject", "condition"]
            ),
        }
        if responses := self.prepared.responses:
            seen, expected = (
                predictive.observed(self.prepared.data, responses),
                self.predicted(self.best),
            )
            shares = (predictive.response_shares(seen, expected, each.column) for each in responses)
            tables["response_predictions"] = pd.concat(shares)
        return tables

    @cached_property
    def regret_sources(self) -> pd.DataFrame:
        data, rng = self.prepared.data, np.random.default_rng([self.seed, 7])
        parts = self._parts(self.best, predictive.repeats_for(data), rng)
        return predictive.regret_sources(data, parts, self.seed)


def with_and_without(groups: Sequence[Fitted]) -> list[Record]:
    """The best model's main results without the subjects who were set aside, and with them."""
    if len(groups) == 1:
        return []
    best, rows = groups[0].best, []
    for subjects, fitted in zip(("without", "with"), groups, strict=True):
        passed = fitted.fits[best].posterior.passed
        for name, draws in fitted.draws[best].items():
            if draws.free.parameter.role == LEVEL or name in fitted.prepared.formulas:
                terms = {MEAN: draws.mean} | draws.effects
                rows += [
                    {"parameter": name, "term": term, "careless": subjects}
                    | estimates.interval(values)
                    | {"passed": passed}
                    for term, values in terms.items()
                    if term != INTERCEPT
                ]
    return rows
