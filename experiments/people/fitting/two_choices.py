"""One model of a subject in a task with two choices, laid out for one data set."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.observers import grids
from hetevidence_gym.experiments.observers.likelihood import Likelihood
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parts import Bound
from hetevidence_gym.experiments.observers.stages.lapses import OVERRUN
from hetevidence_gym.experiments.people.fitting import predictive
from hetevidence_gym.experiments.people.fitting.data import PreparedData
from hetevidence_gym.experiments.people.fitting.parameters import Layout


class Problem(Layout):
    def __init__(self, prepared: PreparedData, model: Model) -> None:
        self.model = model = replace(model, responses=prepared.responses)
        parts, self.description = (
            dict(zip(prepared.data.parts, prepared.parts, strict=True)),
            model.description,
        )
        self.models = {name: model.within(part.context) for name, part in parts.items()}
        # Conditions may declare a parameter differently. The one with the most trials speaks.
        by_size = sorted(
            parts, key=lambda name: (len(parts[name].rows), repr(parts[name].context.task))
        )
        declared = {p.name: p for name in by_size for p in self.models[name].every_parameter}
        unused = {name for name, each in declared.items() if not model.has(each)}
        if not prepared.reaches_a_deadline:
            unused.add(OVERRUN.name)
        # How far each moves the sum at which a usual trial stops, in SDs.
        random_parts = {"noise_log10": math.sqrt(prepared.parts[0].context.usual_stops[1])}
        if isinstance(model.stopping, Bound):
            random_parts["softness_log10"] = math.pi / math.sqrt(3)
        random_parts["bound_sd_log10"] = 1
        super().__init__(prepared, model.name, list(declared.values()), unused, random_parts)

    def on(self, prepared: PreparedData) -> Self:
        return type(self)(prepared, self.model)

    def likelihood_of(
        self, condition: str, trials: Any, labels: pd.DataFrame, cell: Ints, finely: bool = False
    ) -> Likelihood:
        offsets = grids.MANY_OFFSETS if finely else grids.FEW_OFFSETS
        return Likelihood(
            self.models[condition], self.prepared.sequences(trials, labels), cell, offsets
        )

    def predictions(self, fitted: Any, seed: int) -> tuple[dict[str, pd.DataFrame], list[str]]:
        data, rng = self.prepared.data, np.random.default_rng([seed, 5])
        expected = predictive.predicted(
            data, fitted.players(predictive.repeats_for(data), rng), rng
        )
        seen = predictive.observed(data, self.prepared.responses)
        by_subject = expected.groupby("subject")["samples"].mean().rename("fitted_samples")
        tables = {"subjects": by_subject.to_frame()}
        careless = np.array(data.subjects[1])[np.flatnonzero(fitted.p_careless > 0.5)]
        if len(careless) < len(data.subjects[1]):
            seen, expected = (each[~each["subject"].isin(careless)] for each in (seen, expected))
        if not data.gathered(lambda trials: trials.imposed).all():
            tables["predictions"] = predictive.curves(seen, expected, self.name)
        if shares := [
            predictive.response_shares(seen, expected, r.column) for r in self.prepared.responses
        ]:
            tables["response_predictions"] = pd.concat(shares, ignore_index=True)
        return tables, predictive.misfit(seen, expected, self.name)
