"""The fits of several models to one study, as the records and tables that a `Fit` holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting import estimates, predictive
from hetevidence_gym.experiments.fitting.comparison import flaw_gains, held_out
from hetevidence_gym.experiments.fitting.frequencies import Frequencies, model_frequencies
from hetevidence_gym.experiments.fitting.network import ReplayedNetwork
from hetevidence_gym.experiments.fitting.problem import Optimum, Study
from hetevidence_gym.experiments.fitting.result import NETWORK
from hetevidence_gym.experiments.fitting.simulation import (
    FittedBlock,
    planned_sequences,
    simulated_table,
)
from hetevidence_gym.experiments.observers.model import flaw_of
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress
from hetevidence_gym.experiments.trials.intervals import Z95

Record = dict[str, Any]
_SUBJECTS_AS_THE_UNIT = 10  # with fewer, an interval treats the trials as independent


@dataclass
class Fitted:
    study: Study
    optima: dict[str, Optimum]
    seed: int = 0

    def __post_init__(self) -> None:
        self._overrun, self._overrun_by_trial = estimates.overrun(self.study)
        self._held_out: dict[str, Floats] = {}
        self._predicted: dict[str, pd.DataFrame] = {}

    def _scores(self, log_likelihood: float, parameters: int, held: float | None) -> Record:
        shared, parameters = (
            float(self._overrun_by_trial.sum()),
            parameters + bool(self.study.overruns.any()),
        )
        return {
            "parameters": parameters,
            "log_likelihood": log_likelihood + shared,
            "bic": float(parameters * np.log(len(self.study.data)) - 2 * (log_likelihood + shared)),
            "held_out_log_likelihood": None if held is None else held + shared,
        }

    def bic(self, name: str) -> float:
        optimum = self.optima[name]
        return self._scores(optimum.log_likelihood, optimum.parameter_count, None)["bic"]

    @property
    def best(self) -> str:
        return min(self.optima, key=self.bic)

    @cached_property
    def frequencies(self) -> Frequencies | None:
        populations = [each.population for each in self.optima.values() if each.population]
        if len(populations) < len(self.optima):
            return None
        return model_frequencies(np.column_stack([each.evidence for each in populations]))

    def hold_out(self, fold: Ints, on_progress: OnProgress = ignore_progress) -> None:
        for name, optimum in self.optima.items() if fold.any() else ():
            self._held_out[name] = held_out(optimum, fold)
            on_progress(len(self._held_out) / len(self.optima))

    def models(self, agent: Any = None, fold: Ints | None = None) -> dict[str, Record]:
        records: dict[str, Record] = {}
        for index, (name, optimum) in enumerate(self.optima.items()):
            held = float(self._held_out[name].sum()) if self._held_out else None
            records[name] = self._scores(optimum.log_likelihood, optimum.parameter_count, held) | {
                "description": optimum.problem.model.description,
                "estimates": estimates.means(optimum),
                "effects": estimates.effects(optimum),
                "variation": estimates.variation(optimum),
            }
            if self.frequencies is not None:
                records[name]["frequency"] = float(self.frequencies.frequency[index])
                records[name]["protected_exceedance"] = float(
                    self.frequencies.protected_exceedance[index]
                )
        if agent is not None:
            network = ReplayedNetwork(agent, self.study.data)
            lapse = network.best_lapse()
            held = network.held_out(fold) if self._held_out and fold is not None else None
            overrun = {k: v for k, v in records[self.best]["estimates"].items() if k == "overrun"}
            records[NETWORK] = self._scores(float(network.by_trial(lapse).sum()), 1, held) | {
                "description": "is the trained network, shown the same sequences",
                "estimates": {"lapse": network.estimate(lapse)} | overrun,
            }
        return records

    def yardstick(self, name: str, fold: Ints, on_progress: OnProgress) -> Record:
        """The record of a small GRU. Its gain is over the model that predicts best."""
        from hetevidence_gym.experiments.fitting.yardstick import held_out_by_gru, units_of

        units, data = units_of(name), self.study.data
        held, weights = held_out_by_gru(data, fold, units, self.seed, on_progress)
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
        subject, names = self.study.subject, list(self.optima)
        shared = np.bincount(subject, self._overrun_by_trial)
        records: list[dict[str, Record]] = [{} for _ in shared]
        for name, optimum in self.optima.items():
            assert optimum.population is not None
            own = np.bincount(subject, optimum.by_trial) + shared
            held = np.bincount(subject, self._held_out[name]) + shared if self._held_out else None
            for index, rows in enumerate(estimates.of_subjects(optimum)):
                records[index][name] = {
                    "log_likelihood": float(own[index]),
                    "bic": float(-2 * (optimum.population.evidence[index] + shared[index])),
                    "held_out_log_likelihood": None if held is None else float(held[index]),
                    "estimates": rows,
                }
        return list(
            zip(
                (names[k] for k in self.frequencies.membership.argmax(axis=1)), records, strict=True
            )
        )

    def flaws(self) -> list[Record]:
        optimum, rows = self.optima[self.best], []
        found = estimates.means(optimum)
        for flaw, gain in flaw_gains(optimum).items():
            for name in (each for each in found if flaw_of(each) == flaw and each != "lag_spread"):
                interval = {key: found[name][key] for key in ("estimate", "low", "high")}
                rows.append(
                    {"flaw": flaw, "supported": gain > 0, "bic_gain": gain, "parameter": name}
                    | interval
                )
        return rows

    @cached_property
    def _planned(self) -> list[Any]:
        return [planned_sequences(self.study.data, block) for block in self.study.blocks]

    @property
    def has_own_sequences(self) -> bool:
        return all(each is not None for each in self._planned)

    def _blocks(self, name: str) -> list[FittedBlock]:
        optimum, blocks = self.optima[name], []
        overrun = self._overrun if self.study.overruns[0].any() else 0.0
        for block, model, planned in zip(
            self.study.blocks, optimum.problem.models, self._planned, strict=True
        ):
            values = optimum.values_in(block) | {"overrun": np.full(len(block.example), overrun)}
            blocks.append(FittedBlock(model, values, block, planned))
        return blocks

    def simulate(self, name: str, rng: np.random.Generator) -> pd.DataFrame:
        return simulated_table(self.study.data, self._blocks(name), rng)

    def predicted(self, name: str) -> pd.DataFrame:
        if name not in self._predicted:
            rng = np.random.default_rng([self.seed, 5])
            self._predicted[name] = predictive.predicted(self.study.data, self._blocks(name), rng)
        return self._predicted[name]

    @cached_property
    def predictions(self) -> dict[str, pd.DataFrame]:
        """Stored, because a report cannot rebuild a model that was the user's own code."""
        by_model = {
            name: predictive.curves(self.predicted(name), ["condition"]) for name in self.optima
        }
        return {
            "predictions": pd.concat(by_model, names=["model", None]).reset_index(level=0),
            "subject_predictions": predictive.curves(
                self.predicted(self.best), ["subject", "condition"]
            ),
        }

    @cached_property
    def regret_sources(self) -> pd.DataFrame:
        return predictive.regret_sources(self.study.data, self._blocks(self.best), self.seed)
