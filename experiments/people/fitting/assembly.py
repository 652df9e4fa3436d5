"""From the fitted models to the tables, warnings and notes of a `Fit`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.intervals import Z95
from hetevidence_gym.experiments.core.processes import OnProgress
from hetevidence_gym.experiments.core.scoring import trial_regrets
from hetevidence_gym.experiments.observers.builtin import DEFAULT_MODEL
from hetevidence_gym.experiments.observers.stages.lapses import OVERRUN, Overrun
from hetevidence_gym.experiments.people.fitting import cautions, tables
from hetevidence_gym.experiments.people.fitting.data import PreparedData, usual_formulas
from hetevidence_gym.experiments.people.fitting.held_out import (
    NETWORK,
    difference,
    leave_one_out,
    ties_with_the_top,
)
from hetevidence_gym.experiments.people.fitting.network import ReplayedNetwork, as_subject
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.tables import Row
from hetevidence_gym.experiments.people.fitting.two_choices import Problem

_FOLDS, _MOST_DOUBTFUL = 5, 0.05


@dataclass
class Results:
    """Each `add_` method adds rows to some tables, and perhaps warnings and notes."""

    fits: Sequence[Fitted]
    seed: int
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _held_out: dict[str, Floats] = field(default_factory=dict)

    @property
    def prepared(self) -> PreparedData:
        return self.fits[0].problem.prepared

    @property
    def best(self) -> Fitted:
        """Of those that tie with the best predictor, the simplest."""
        if len(self.fits) == 1:
            return self.fits[0]
        rows = [self._gap(each.problem.name) | {"fit": each} for each in self.fits]
        tied = (row for row in rows if ties_with_the_top(row))
        return min(tied, key=lambda row: (len(row["fit"].posterior.numbers), row["gap"]))["fit"]

    @property
    def _compared(self) -> Ints:
        """The trials of the subjects that no model takes for careless."""
        careless = np.max([each.p_careless for each in self.fits], axis=0) > 0.5
        return np.flatnonzero(~careless[self.prepared.subject] | careless.all())

    def _gap(self, name: str) -> Row:
        used, held = self._compared, self._held_out
        top = max((held[each.problem.name][used] for each in self.fits), key=np.sum)
        gap, error = difference(top - held[name][used], self.prepared.data.subjects[0][used])
        return {
            "held_out_log_likelihood": float(held[name][used].sum()),
            "gap": gap,
            "gap_se": error,
        }

    def add_models(self, holds_out: bool) -> None:
        for fitted in self.fits if holds_out else ():
            name, found = fitted.problem.name, leave_one_out(fitted.log_likelihood_draws())
            self._held_out[name] = found.by_trial
            if (share := found.is_doubtful[self._compared].mean()) > _MOST_DOUBTFUL:
                self.warnings.append(
                    f"the held-out likelihood of {name} is unreliable for {share:.0%} of the "
                    "trials, so do not trust a small gap between models"
                )
        if holds_out and (left := len(self.prepared.data) - len(self._compared)):
            self.notes.append(
                f"the likelihoods of the models leave out {left:,} trials of careless subjects"
            )
        for fitted in self.fits:
            name = fitted.problem.name
            total = fitted.log_likelihood(self.prepared.data)[self._compared].sum()
            row = {"parameters": len(fitted.posterior.numbers), "log_likelihood": float(total)}
            own = tables.of_parameters(fitted) | {"diagnostics": tables.diagnostics(fitted)}
            own["models"] = [row | (self._gap(name) if holds_out else {})]
            if self.prepared.subject_count == len(self.prepared.data.subjects[1]):
                own["subject_estimates"] = tables.subject_estimates(fitted)
            for table, rows in own.items():
                self.rows[table] += [{"model": name} | each for each in rows]
        self.rows["flaws"] = tables.flaws(self.best)

    def add_bound(self, is_seen: bool) -> None:
        """From the default model, which favours no shape, unless that was not fitted."""
        fitted = next((each for each in self.fits if each.problem.name == DEFAULT_MODEL), self.best)
        if isinstance(fitted.problem, Problem):
            self.rows["bound"] = tables.changes(fitted, is_seen)
            self.rows["bound_by_step"] = tables.bound_by_step(fitted) * is_seen
        data = self.prepared.data
        scores = {
            "mean_samples": data.gathered(lambda t: t.samples),
            "regret": data.gathered(trial_regrets),
        }
        ended = pd.DataFrame(scores).mask(pd.Series(data.gathered(lambda t: t.unfinished)), axis=0)
        self.rows["groups"] = tables.groups(fitted, ended.assign(subject=data.labels["subject"]))

    def add_each_alone(self, on_progress: OnProgress) -> None:
        """For a pooled fit of several subjects."""
        prepared, (subject, names) = self.prepared, self.prepared.data.subjects
        for index in np.flatnonzero(np.bincount(subject) >= cautions.FEWEST_TRIALS):
            on_progress(index / len(names))
            data = prepared.data.select(np.flatnonzero(subject == index))
            own = replace(
                prepared, data=data, formulas=usual_formulas(data) if prepared.formulas else {}
            )
            fitted = Fitted.of(self.best.problem.on(own), self.seed)
            of_model = {"model": fitted.problem.name}
            self.rows["subject_estimates"] += [
                of_model | each for each in tables.subject_estimates(fitted)
            ]
            if not fitted.posterior.passed:
                self.warnings.append(f"the fit of {names[index]} alone failed its own checks")

    @property
    def _folds(self) -> Ints:
        """Each subject's trials are spread evenly over them."""
        data, rng = self.prepared.data, np.random.default_rng(self.seed)
        fold = np.empty(len(data), np.intp)
        fold[np.lexsort((rng.permutation(len(data)), data.subjects[0]))] = (
            np.arange(len(data)) % _FOLDS
        )
        return fold

    @property
    def _overruns(self) -> Floats:
        """Networks are not scored on sampling past the deadline, so they get the best model's."""
        data = self.prepared.data
        chance, found = self.best.values(data.labels)[OVERRUN.name], np.zeros(len(data))
        for part in self.prepared.parts:
            found[part.rows] = Overrun().log_factor({OVERRUN.name: chance[part.rows]}, part.seen)
        return found

    def add_network(self, agent: Any) -> None:
        problem, data = self.best.problem, self.prepared.data
        network = ReplayedNetwork(agent, data, problem.constants.get("lapse"))
        lapse = network.best_lapse()
        self._held_out[NETWORK] = network.held_out(self._folds) + self._overruns
        total = (network.by_trial(lapse) + self._overruns)[self._compared].sum()
        row = {
            "model": NETWORK,
            "parameters": int("lapse" in problem.fitted),
            "log_likelihood": float(total),
        }
        self.rows["models"].append(row | self._gap(NETWORK))
        self.rows["estimates"].append(
            {"model": NETWORK, "parameter": "lapse"} | network.estimate(lapse)
        )
        if not data.gathered(lambda trials: trials.imposed).all():
            fitted = as_subject(agent, problem, self.seed)
            self.rows["network_estimates"] = tables.of_parameters(fitted)["estimates"]

    def add_yardstick(self, name: str, on_progress: OnProgress) -> None:
        from hetevidence_gym.experiments.people.fitting.yardstick import held_out_by_gru, units_of

        held, weights = held_out_by_gru(
            self.prepared.data, self._folds, units_of(name), self.seed, on_progress
        )
        self._held_out[name] = held + self._overruns
        row = self._gap(name)
        self.rows["models"].append({"model": name, "parameters": weights} | row)
        over = min(self.fits, key=lambda each: self._gap(each.problem.name)["gap"]).problem.name
        gain, half = -row["gap"], Z95 * row["gap_se"]
        self.rows["yardstick"].append(
            {"model": name, "over": over, "gain": gain, "low": gain - half, "high": gain + half}
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        found = {}
        for name, rows in self.rows.items():
            table, usual = pd.DataFrame(rows), tables.COLUMNS.get(name, [])
            found[name] = table.reindex(
                columns=[*usual, *(each for each in table if each not in usual)]
            )
        return found
