"""One parameter's formula, split into what varies within subjects and what varies between them.

In a trial the parameter is `own[trial] @ point`, where a subject's point is, on average,
`between[subject] @ coefficients`. Each group of columns is first made uncorrelated with unit
variance. A prior that treats those alike then does not depend on which level is the reference, or
on a variable's units.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.people.fitting.formulas import Terms


@dataclass(frozen=True)
class Design:
    """The first own column, and the first coefficient, are the mean over all trials."""

    columns: Floats  # (trials, coefficients): what the two below give for an average subject
    own: Floats  # (trials, own columns)
    between: Floats  # (subjects, own columns, coefficients)
    group: Ints  # of each own column; a group's columns share one SD across subjects
    differs: Ints  # for each own column, whether enough subjects vary in it to show their own slope
    is_between: Ints  # for each coefficient, whether it only says how subjects differ
    # For each own column after the first: a term that it stands for, and how large a slope on that
    # term is if all its group's slopes are about 1.
    own_terms: list[tuple[str, float]]

    def of_other_trials(self, fitted: pd.DataFrame, other: pd.DataFrame) -> tuple[Floats, Floats]:
        """`columns` and `own` for `other` rows of the terms whose `fitted` rows made these."""
        centre, size = fitted.mean(), fitted.std(ddof=0)
        old, new = (
            np.column_stack([np.ones(len(each)), (each - centre) / size])
            for each in (fitted, other)
        )
        return new @ np.linalg.lstsq(old, self.columns)[0], new @ np.linalg.lstsq(old, self.own)[0]


def _whitened(columns: Floats, earlier: Floats) -> Floats:
    rest = columns - earlier @ np.linalg.lstsq(earlier, columns)[0]
    left, _, right = np.linalg.svd(rest, full_matrices=False)
    return np.asarray(left @ right * np.sqrt(len(rest)))


def design_of(terms: Terms | None, subject: Ints) -> Design:
    rows_by_subject = list(pd.Series(subject).groupby(subject).indices.values())
    subjects = len(rows_by_subject)
    own = every = np.ones((len(subject), 1))
    loadings: list[tuple[int, Floats]] = [(0, np.ones((subjects, 1, 1)))]  # from which own column
    group, differs, is_between = [0], [True], [False]
    own_terms: list[tuple[str, float]] = []
    for degree in sorted({degree for degree, _ in terms.groups}) if terms else ():
        assert terms is not None
        # Groups of one degree are treated alike, whatever their order in the formula.
        simpler, simpler_own = every, own
        for names in (names for each, names in terms.groups if each == degree):
            columns = _whitened(terms.columns[names].to_numpy(), simpler)
            every = np.hstack([every, columns])
            fits = [np.linalg.lstsq(simpler_own[r], columns[r])[0] for r in rows_by_subject]
            varies = np.array(
                [
                    not np.allclose(simpler_own[rows] @ fit, columns[rows], atol=1e-8)
                    for rows, fit in zip(rows_by_subject, fits, strict=True)
                ]
            )
            is_between += [not varies.any()] * len(names)
            if varies.any():
                loadings.append((own.shape[1], np.tile(np.eye(len(names)), (subjects, 1, 1))))
                own = np.hstack([own, columns])
                raw = np.hstack([terms.columns[names].to_numpy(), simpler])
                slopes = np.linalg.lstsq(raw, columns)[0][: len(names)]
                own_terms += zip(names, np.linalg.norm(slopes, axis=1).tolist(), strict=True)
                group += [group[-1] + 1] * len(names)
                differs += [varies.mean() >= 0.5] * len(names)
            else:
                loadings.append((0, np.array(fits)))
    between, column = np.zeros((subjects, own.shape[1], every.shape[1])), 0
    for first, loading in loadings:
        _, height, width = loading.shape
        between[:, first : first + height, column : column + width] = loading
        column += width
    return Design(
        every, own, between, np.array(group), np.array(differs), np.array(is_between), own_terms
    )
