"""From formulas such as "condition + group" to a column of numbers for each term."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.experiments.reading.sheets import normalised, number_in

INTERCEPT = "Intercept"
MAX_TERMS = 100
_ALWAYS_TEXT = ("subject", "condition", "group")
_OUTCOMES = ("stimuli", "samples", "choice", "rt")


class Terms(NamedTuple):
    """A formula's columns, without the intercept."""

    columns: pd.DataFrame
    # The columns that belong together, such as a variable's levels, with how many variables each
    # group multiplies.
    groups: list[tuple[int, list[str]]]
    references: dict[str, str]  # for each variable with levels, the one that has no column


def terms_of(parameter: str, formula: object, labels: pd.DataFrame) -> Terms:
    """The formula is run as code; nothing from `labels` ever is."""
    from formulaic import Formula, SimpleFormula

    if not isinstance(formula, str):
        raise InputError(f"the effect on {parameter} must be a formula, as text; got {formula!r}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # what is not finite is refused below
            if not isinstance(parsed := Formula(formula), SimpleFormula):
                raise InputError("give only the terms, with no ~ or |")
            variables = {
                name: _variable(name, labels) for name in map(str, parsed.required_variables)
            }
            frame = pd.DataFrame(variables, labels.index)
            matrix = parsed.get_model_matrix(frame, context={}, na_action="raise")
        groups = [
            (term.degree, list(matrix.columns[indices]))
            for term, indices in matrix.model_spec.term_indices.items()
            if term.degree and indices
        ]
        references = {
            name: str(values.cat.categories[0])
            for name, values in variables.items()
            if values.dtype == "category"
        }
        return Terms(_checked(pd.DataFrame(matrix).astype(float)), groups, references)
    except Exception as error:  # a formula may call anything
        first_line = str(error).strip().partition("\n")[0]
        raise InputError(f"the effect {parameter} ~ {formula}: {first_line}") from None


def _variable(name: str, labels: pd.DataFrame) -> pd.Series:
    columns = {normalised(each): each for each in labels}
    known_keys("column", [normalised(name)], columns)
    if normalised(name) in _OUTCOMES:
        raise InputError(f"{name} is what the model explains, so it cannot be a regressor")
    text = labels[name if name in labels else columns[normalised(name)]].astype("string").fillna("")
    if missing := int(text.str.casefold().isin(["", "na", "nan", "<na>", "n/a"]).sum()):
        raise InputError(f"{name} is missing in {missing:,} trials; fill it in or leave them out")
    numbers = {cell: number_in(cell) for cell in text.unique()}
    if normalised(name) not in _ALWAYS_TEXT:
        if not (words := [cell for cell, number in numbers.items() if number is None]):
            return text.map(numbers).astype(float)
        if len(words) < len(numbers) / 2:
            raise InputError(f"{name} holds numbers, but also {words[0]!r}")
    if len(numbers) > MAX_TERMS:
        raise InputError(f"{name} has {len(numbers):,} different values; the limit is {MAX_TERMS}")
    if len(numbers) == 1:
        raise InputError(f"{name} is {text.iloc[0]!r} in every trial")
    return text.astype(object).astype("category")


def _checked(terms: pd.DataFrame) -> pd.DataFrame:
    if INTERCEPT not in terms:
        raise InputError("the intercept cannot be removed")
    if terms.shape[1] > MAX_TERMS + 1:
        raise InputError(f"it has {terms.shape[1] - 1} terms; the limit is {MAX_TERMS}")
    if not np.isfinite(terms.to_numpy()).all():
        raise InputError("a term is not a finite number in every trial")
    rows = terms.drop_duplicates().to_numpy()
    rows = rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    for count in range(2, rows.shape[1] + 1):
        if np.linalg.matrix_rank(rows[:, :count], tol=1e-8) < count:
            shares = np.linalg.lstsq(rows[:, : count - 1], rows[:, count - 1])[0]
            others = terms.columns[: count - 1][np.abs(shares) > 1e-6]
            raise InputError(
                f"{terms.columns[count - 1]} is confounded with "
                f"{', '.join(others) or 'nothing at all'}, so their effects cannot be told apart"
            )
    return terms.drop(columns=INTERCEPT)
