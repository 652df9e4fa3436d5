"""How long the steps of a trial take, and what a decider has earned a second so far."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hetevidence_gym.checks import InputError, known_keys, real

PARTS = ("sample", "between", "after_error", "per_unseen")
_MAX_SECONDS = 1e6


def checked_timing(timing: object, deadline: int | None, min_samples: int) -> dict[str, float]:
    if not isinstance(timing, Mapping):
        raise InputError(f"timing must be a dict of seconds by {', '.join(PARTS)}; got {timing!r}")
    known_keys("timing key", timing, PARTS)
    seconds = {name: real(f"timing {name}", timing.get(name, 0), 0, _MAX_SECONDS) for name in PARTS}
    if seconds["per_unseen"] and deadline is None:
        raise InputError("timing per_unseen counts the samples left, so it needs a deadline")
    guess_takes_time = min_samples or seconds["after_error"] or (seconds["per_unseen"] and deadline)
    if not (seconds["between"] or (seconds["sample"] and guess_takes_time)):
        raise InputError(
            "with this timing a trial can take no time, so the rate has no limit: give between"
        )
    return seconds


@dataclass
class RunningRate:
    """Reward a second, with old experience fading. It is never below 0, or time would pay."""

    reward: float = 0.0
    seconds: float = 0.0

    def add(self, reward: Any, seconds: Any, kept: float) -> float:
        """`kept` is the share of the old totals that stays."""
        self.reward = kept * self.reward + float(reward)
        self.seconds = kept * self.seconds + float(seconds)
        return self.rate

    @property
    def rate(self) -> float:
        return max(self.reward / self.seconds, 0.0) if self.seconds else 0.0
