"""The field's four kinds of active task, as arguments of `ActiveTask`, which documents them."""

import itertools
import string
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError, is_list, real, reals, whole
from hetevidence_gym.task import MAX_PAYOFF

ARGUMENTS = {
    "options": ("count", "p", "cost", "deadline"),
    "sure_option": ("p", "pays", "cost", "deadline"),
    "cheap_and_dear": ("p", "cost", "deadline"),
    "items": ("count", "worth", "cost", "deadline"),
}
_MOST_OPTIONS, _MOST_ITEMS, _MOST_LEVELS, _MOST_COMBINATIONS = 26, 10, 32, 1_024


def _naming_the_side(p: float) -> list[list[float]]:
    other = round(1 - p, 15)
    return [[p, other], [other, p]]


def options(count: Any, p: Any, cost: Any) -> dict[str, Any]:
    count, p = whole("count", count, 2, _MOST_OPTIONS), real("p", p, 0, 1)
    chances = np.where(np.eye(count), p, (1 - p) / (count - 1))
    return {"payoffs": np.eye(count), "sources": [{"name": "sample", "p": chances, "cost": cost}]}


def sure_option(p: Any, pays: Any, cost: Any) -> dict[str, Any]:
    levels = reals("p", p if is_list(p) else [p], 0, 1, _MOST_LEVELS)
    pays = real("pays", pays, -MAX_PAYOFF, MAX_PAYOFF)
    chances = [row for level in levels for row in _naming_the_side(level)]
    if len(levels) == 1:
        states = ["A", "B"]
    else:
        states = [f"{side}:{level:g}" for level in levels for side in "AB"]
    return {
        "payoffs": [[1, 0, pays], [0, 1, pays]] * len(levels),
        "sources": [{"name": "sample", "p": chances, "cost": cost}],
        "choices": ["A", "B", "sure"],
        "states": states,
    }


def cheap_and_dear(p: Any, cost: Any) -> dict[str, Any]:
    chances, costs = reals("p", p, 0, 1, 2), reals("cost", cost, 0, MAX_PAYOFF, 2)
    if len(chances) < 2 or len(costs) < 2:
        raise InputError("p and cost must each list 2 numbers: the cheap source's, then the dear's")
    sources = [
        {"name": name, "p": _naming_the_side(chance), "cost": price}
        for name, chance, price in zip(("cheap", "dear"), chances, costs, strict=True)
    ]
    return {"payoffs": np.eye(2), "sources": sources}


def items(count: Any, worth: Any, cost: Any) -> dict[str, Any]:
    count, levels = whole("count", count, 2, _MOST_ITEMS), reals("worth", worth, 0, 1, _MOST_LEVELS)
    if len(set(levels)) < max(len(levels), 2):
        raise InputError(f"worth must list 2 or more different numbers, got {list(levels)}")
    if (combinations := len(levels) ** count) > _MOST_COMBINATIONS:
        raise InputError(
            f"{count} items of {len(levels)} worths make {combinations:,} hidden states; the limit "
            f"is {_MOST_COMBINATIONS:,}"
        )
    worths = np.array(list(itertools.product(levels, repeat=count)))
    # A source has its item's name, which is how analyses know what a look was at.
    sources = [
        {"name": name, "p": np.column_stack([(1 - own).round(15), own]), "cost": cost}
        for name, own in zip(string.ascii_uppercase, worths.T, strict=False)
    ]
    states = ["/".join(f"{each:.2g}".removeprefix("0") or "0" for each in row) for row in worths]
    has_names = len(set(states)) == len(states) and max(map(len, states)) <= 40
    return {"payoffs": worths, "sources": sources, "states": states if has_names else None}
