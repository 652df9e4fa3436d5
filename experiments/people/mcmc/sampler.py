"""Running the chains until they pass their checks (Vehtari et al. 2021)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.people.mcmc.chains import Chains, LogLikelihood, OneSubjectsChains
from hetevidence_gym.experiments.people.mcmc.frames import CHAINS
from hetevidence_gym.experiments.people.mcmc.hierarchy import Check, Hierarchy, Posterior

R_HAT, EFFECTIVE_DRAWS, SUBJECTS_R_HAT = "R-hat", "effective draws", "R-hat of subjects"
# Proposals that were learned from very few rounds hold the chains near where they have been.
FEWEST_ROUNDS, MOST_ROUNDS = 500, 30_000
LIMITS = {R_HAT: 1.05, EFFECTIVE_DRAWS: 250.0, SUBJECTS_R_HAT: 1.2}
_FIRST_WINDOW, _GROWTH = 30, 0.2  # rounds between lessons; later, a share of those so far
_WARM_UP = 0.3  # the share of the rounds that is dropped
_DRAWS_A_CHAIN, _MOST_CHECKED, _MOST_LEARNED_FROM = 160, 1_000, 64
_MOST_NUMBERS_KEPT = 50_000_000


def sample(
    hierarchy: Hierarchy,
    likelihood: LogLikelihood,
    seed: int,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Posterior:
    """Returns draws from the posterior, and the checks, which fail only after `MOST_ROUNDS`."""
    kind = Chains if len(hierarchy.design) > 1 else OneSubjectsChains
    chains = kind(hierarchy, likelihood, np.random.default_rng([seed, 9]))
    most_kept = int(np.clip(_MOST_NUMBERS_KEPT // chains.points.size, 32, _DRAWS_A_CHAIN))
    history: list[Floats] = []
    kept: dict[int, tuple[Floats, Floats]] = {}  # by round: the numbers and the points
    stride, expected, shown = 1, 3_000.0, 0.0
    while True:
        for _ in range(max(_FIRST_WINDOW, int(_GROWTH * len(history)))):
            done = len(history)
            chains.advance(jump=done % 2 == 1, tuning=0.3 / (1 + done / 300))
            history.append(chains.numbers)
            if done % stride == 0:
                kept[done] = chains.numbers, chains.points.astype(np.float32)
            on_progress(shown := max(shown, min(done / expected, 0.99)))
        first = int(_WARM_UP * len(history))
        kept = {at: each for at, each in kept.items() if at >= first}
        if len(kept) > most_kept:
            stride *= 2
            kept = {at: each for at, each in kept.items() if at % stride == 0}
        draws = _spaced(np.array(history[first:]), _MOST_CHECKED).transpose(1, 2, 0)
        ess = np.nan_to_num(array_stats.ess(draws), nan=1.0)
        r_hat = np.nan_to_num(array_stats.rhat(draws), nan=99.0, posinf=99.0)
        checks = [_worst(R_HAT, r_hat), _worst(EFFECTIVE_DRAWS, ess, higher_is_better=True)]
        is_last = len(history) >= MOST_ROUNDS
        unsettled: tuple[int, ...] = ()
        may_end = len(history) >= FEWEST_ROUNDS and all(each.passed for each in checks)
        if kind is Chains and (is_last or may_end):
            by_subject = _subjects_r_hat([*kept.values()])
            checks.append(_worst(SUBJECTS_R_HAT, by_subject))
            unsettled = tuple(np.flatnonzero(by_subject > LIMITS[SUBJECTS_R_HAT]).tolist())
        if is_last or (may_end and not unsettled):
            break
        # R-hat also sees chains that differ in their spread, so take the draws that it implies.
        ess = np.minimum(ess, 2 * CHAINS / np.clip(r_hat**2 - 1, 1e-3, 2))
        expected = len(history) * np.clip(1.3 * LIMITS[EFFECTIVE_DRAWS] / ess.min(), 1.2, 30)
        # The later half, since early on the chains are still finding their way.
        recent = [each for at, each in kept.items() if at >= len(history) // 2]
        chains.learn(
            np.array(history[len(history) // 2 :]), _spaced(recent, _MOST_LEARNED_FROM), ess
        )

    numbers = _spaced(np.array(history[first:]), _DRAWS_A_CHAIN).transpose(1, 2, 0)
    points = [chains.whole_points(own, each).astype(np.float32) for each, own in kept.values()]
    return Posterior(
        numbers.reshape(len(numbers), -1),
        np.concatenate(points, axis=-1),
        np.hstack([each[0] for each in kept.values()]),
        tuple(checks),
        unsettled,
        len(history),
    )


def _spaced(draws: Any, most: int) -> Any:
    return draws[:: -(-len(draws) // most)]


def _worst(name: str, values: Floats, higher_is_better: bool = False) -> Check:
    values, limit = np.nan_to_num(values, nan=99.0, posinf=99.0), LIMITS[name]
    at = int(values.argmin() if higher_is_better else values.argmax())
    passed = values[at] >= limit if higher_is_better else values[at] <= limit
    return Check(name, at, float(values[at]), limit, bool(passed))


def _subjects_r_hat(kept: list[tuple[Floats, Floats]]) -> Floats:
    """The worst of each subject's dimensions."""
    points = np.stack([each[1] for each in kept], axis=-1)
    return np.asarray(array_stats.rhat(points, method="identity").max(axis=1))
