"""From draws of a population's numbers to draws of what a user reads: means, effects and SDs.

Each draw of the population is given the same imaginary subjects, evenly spread through it, in each
cell of the design. What is reported is the mean, the regression or the SD of their values. So it
needs no formula for any parameter's transform.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.special import ndtri

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.people.fitting.formulas import INTERCEPT
from hetevidence_gym.experiments.people.fitting.parameters import FreeParameter, Layout
from hetevidence_gym.experiments.people.mcmc.hierarchy import SHARED

MEAN = "mean"
_MOST_CELLS, _SUBJECTS = 100, 64


def _imaginary_subjects(dimensions: int) -> Floats:
    """Their z-scores, (dimensions, subjects). Each has its mirror image among them."""
    rng, half = np.random.default_rng(0), _SUBJECTS // 2
    sizes = ndtri(0.5 + (np.arange(half) + 0.5) / _SUBJECTS)
    scores = rng.permuted(np.tile(sizes, (dimensions, 1)), axis=1) * rng.choice(
        [-1, 1], (dimensions, half)
    )
    if dimensions <= half:  # exactly uncorrelated
        left, _, right = np.linalg.svd(scores, full_matrices=False)
        scores = left @ right
    scores /= np.sqrt(np.square(scores).mean(axis=1, keepdims=True))
    return np.hstack([scores, -scores])


class Summary:
    """Attributes:
    draws: By parameter, and then by term: "mean", a term of its formula, or "sd(term)".
    """

    def __init__(self, layout: Layout, numbers: Floats) -> None:
        self._layout, self._numbers = layout, numbers
        weights = {name: self._weights_of_terms(free) for name, (_, free) in layout.fitted.items()}
        self._by_cell: dict[str, list[Floats]] = defaultdict(list)
        of_subjects: dict[tuple[str, str], Floats] = defaultdict(float)  # type: ignore[arg-type]
        for cell, values in enumerate(self._values()):
            for name, (parameter, free) in layout.fitted.items():
                scaled = parameter.to_scale(values[name])
                self._by_cell[name].append(scaled.mean(axis=1, dtype=float))
                for term in self._varying_terms(free):
                    share = self._cells[1] if term == INTERCEPT else weights[name][term]
                    of_subjects[name, term] += np.float32(share[cell]) * scaled
        self.draws: dict[str, dict[str, Floats]] = {}
        for name, (parameter, _) in layout.fitted.items():
            own = {MEAN: parameter.from_scale(self._cells[1] @ self._by_cell[name])}
            self.draws[name] = own | {
                t: each @ self._by_cell[name] for t, each in weights[name].items()
            }
        for (name, term), each in of_subjects.items():
            self.draws[name][f"sd({term})"] = each.std(axis=1, dtype=float)

    @cached_property
    def _cells(self) -> tuple[Ints, Floats]:
        """Trials that stand for the design, and the share of it that each stands for."""
        columns = np.hstack([each.design.columns for each in self._layout.free])
        _, rows, counts = np.unique(columns.round(9), axis=0, return_index=True, return_counts=True)
        if len(rows) > _MOST_CELLS:
            places = (np.arange(_MOST_CELLS) + 0.5) / _MOST_CELLS
            spread = np.searchsorted(counts.cumsum() / counts.sum(), places)
            spanning = qr(columns[rows].T, mode="r", pivoting=True)[1]
            spanning = spanning[: np.linalg.matrix_rank(columns[rows])]
            counts = np.append(np.ones(len(spread)), np.full(len(spanning), 1e-3))
            rows = rows[np.append(spread, spanning)]
        return rows, counts / counts.sum()

    def _values(self) -> Iterator[dict[str, Floats]]:
        """For each cell: (draws, imaginary subjects) of each parameter."""
        layout, hierarchy = self._layout, self._layout.hierarchy
        sds, coefficients = (
            hierarchy.sds(self._numbers),
            self._numbers[: hierarchy.coefficient_count],
        )
        scores = _imaginary_subjects(len(sds))[:, : _SUBJECTS if sds.any() else 1]
        departures = (sds[..., None] * scores[:, None]).astype(np.float32)
        for row in self._cells[0]:
            means = hierarchy.design[layout.prepared.subject[row]] @ coefficients
            points = departures + means.astype(np.float32)[..., None]
            values = layout.values(points.reshape(1, len(sds), -1), layout.own[[row]])
            yield {name: each.reshape(points.shape[1:]) for name, each in values.items()}

    def _weights_of_terms(self, free: FreeParameter) -> dict[str, Floats]:
        """For each term, the weights of the cells in its least-squares estimate."""
        if free.terms is None or free.terms.columns.empty:
            return {}
        (rows, shares), terms = self._cells, free.terms.columns
        matrix = (
            np.column_stack([np.ones(len(rows)), terms.to_numpy()[rows]]) * np.sqrt(shares)[:, None]
        )
        sizes = np.linalg.norm(matrix, axis=0)
        weights = np.linalg.pinv(matrix / sizes) / sizes[:, None] * np.sqrt(shares)
        return dict(zip([INTERCEPT, *terms], weights, strict=True))

    def _varying_terms(self, free: FreeParameter) -> list[str]:
        terms = [INTERCEPT, *(term for term, _ in free.design.own_terms)]
        index = self._layout.hierarchy.sd_index[free.dimensions]
        return [term for term, own in zip(terms, index, strict=True) if own != SHARED]

    def effects(self, name: str) -> dict[str, Floats]:
        """With the intercept where every term is 0, as a formula has it."""
        return {t: x for t, x in self.draws[name].items() if t != MEAN and not t.startswith("sd(")}

    def means_in(self, trials: Any = slice(None)) -> dict[str, Floats]:
        """Draws of every parameter's mean over some trials of the data, such as one group's."""
        layout, count = self._layout, self._numbers.shape[1]
        found = {name: np.full(count, value) for name, value in layout.constants.items()}
        for name, (parameter, free) in layout.fitted.items():
            found[name] = self.draws[name][MEAN]
            if (effects := self.effects(name)) and free.terms is not None:
                terms = np.append(1, free.terms.columns.to_numpy()[trials].mean(axis=0))
                found[name] = parameter.from_scale(terms @ np.array(list(effects.values())))
        return found

    def table(self) -> pd.DataFrame:
        """A row a draw, parameter and term."""
        columns = {(name, t): x for name, terms in self.draws.items() for t, x in terms.items()}
        keys, count = (
            pd.DataFrame(list(columns), columns=["parameter", "term"]),
            self._numbers.shape[1],
        )
        table = keys.loc[keys.index.repeat(count)].reset_index(drop=True)
        table.insert(0, "draw", np.tile(np.arange(count), len(keys)))
        return table.assign(value=np.concatenate(list(columns.values())))


def interval(draws: Floats, confidence: float = 0.95) -> dict[str, float]:
    estimate, low, high = np.quantile(
        draws, [0.5, (1 - confidence) / 2, (1 + confidence) / 2]
    ).tolist()
    return {"estimate": estimate, "low": low, "high": high}
