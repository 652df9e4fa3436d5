"""The tokens task (Cisek, Puskas & El-Murr 2009), which is also the information-sampling task."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hetevidence_gym.arrays import whole_part
from hetevidence_gym.checks import InputError, known_keys, whole
from hetevidence_gym.evidence.numbers import Floats
from hetevidence_gym.evidence.source import CONCLUSIVE_LOG10
from hetevidence_gym.evidence.table import DependentTable
from hetevidence_gym.evidence.target import Setting

MAX_TOKENS = 999


class Tokens(DependentTable, kind="tokens"):
    """Each of `count` tokens jumps to A (0) or B (1) by a fair coin. The target ends with more.

    Every jump weighs what the first does, so the summed evidence is the lead times that weight.
    The hidden state is twice the jumps to B that are still to come, plus the target.
    """

    presets: ClassVar = {"tokens": {"count": 15}}

    def __init__(self, task: Setting, count: int) -> None:
        from scipy.special import bdtr  # loads slowly

        self._tokens = count
        agrees = bdtr(count // 2, count - 1, 0.5)  # the first jump, with the target
        super().__init__(task, [agrees, 1 - agrees], [1 - agrees, agrees])
        self.picture = "tokens"
        self._at_most = bdtr(np.arange(count), count, 0.5)

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        known_keys("evidence key", arguments, ("count",))
        if (count := whole("evidence count", arguments.get("count"), 1, MAX_TOKENS)) % 2 == 0:
            raise InputError(
                f"evidence count must be odd, so that the tokens cannot tie; got {count}"
            )
        return {"count": count}

    @property
    def deadline(self) -> int:
        return self._tokens

    def start(self, rng: np.random.Generator, count: int | None) -> Any:
        to_b = self._at_most.searchsorted(rng.random(count))
        return 2 * to_b + (2 * to_b > self._tokens)

    def draw(self, rng: np.random.Generator, hidden: Any, step: Any) -> tuple[Any, Any]:
        jump = whole_part(
            rng.random(np.shape(hidden) or None) * (self._tokens - step) < hidden >> 1
        )
        return jump, hidden - 2 * jump

    def mixture(self, evidence_log10: Floats, step: int) -> Floats:
        return np.full((2, *np.shape(evidence_log10)), 0.5)

    def log10_odds(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        from scipy.special import betainc

        lead = (np.asarray(evidence_log10) / self.weights_log10[1]).round(9)
        left = np.maximum(self._tokens - np.asarray(step), 0)
        # The jumps that each side still needs. The binomial tail is an incomplete beta function.
        for_a, for_b = (np.maximum(left + 1 + sign * lead, 1e-20) / 2 for sign in (1, -1))
        least = 10**-CONCLUSIVE_LOG10
        p_a, p_b = (np.maximum(betainc(*n, 0.5), least) for n in ((for_a, for_b), (for_b, for_a)))
        return np.asarray(np.log10(p_b / p_a))
