"""A contrast: a sum of one parameter's terms, such as the difference between two conditions."""

import re
from collections.abc import Mapping

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.fitting.effects import INTERCEPT


def contrast_of(
    name: str, effects: Mapping[str, Floats], references: Mapping[str, str], expression: object
) -> Floats:
    """From the draws of each term of the parameter `name`, and each variable's reference level."""
    from formulaic.utils.constraints import LinearConstraints

    if not (terms := dict(effects)):
        raise InputError(f"{name} has no effects to contrast; give it a formula in the fit")
    listed = ", ".join(terms)
    if not isinstance(expression, str):
        raise InputError(f"a contrast must be text, made of {listed}; got {expression!r}")
    # A reference level differs from itself by nothing.
    for variable, level in references.items():
        if any(term.startswith(f"{variable}[T.") for term in terms):
            terms[f"{variable}[T.{level}]"] = 0 * terms[INTERCEPT]
    symbols = {term: f"t{index}" for index, term in enumerate(terms)}
    pattern = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    pattern = rf"`?(?<![\w.:])({pattern})(?![\w\[:])`?"
    if unknown := re.search(r"[^-+*/()\d.\s]\S*", re.sub(pattern, " ", expression)):
        raise InputError(f"{unknown[0]!r} is not a term of {name}; its terms are {listed}")
    try:
        text = re.sub(pattern, lambda found: symbols[found[1]], expression)
        found = LinearConstraints.from_spec(text, list(symbols.values()))
        (weights,), (constant,) = found.constraint_matrix, found.constraint_values
    except Exception:  # formulaic has many kinds
        raise InputError(
            f"the contrast {expression!r} must be a sum of terms, each perhaps times a number"
        ) from None
    if not np.isfinite(values := weights @ np.array(list(terms.values())) - constant).all():
        raise InputError(f"the contrast {expression!r} is not finite")
    if not np.ptp(values):
        raise InputError(f"the contrast {expression!r} is the same whatever the data")
    return np.asarray(values)
