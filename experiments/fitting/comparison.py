"""Which model is best, and how surely. Every sentence about that is made from this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

NETWORK = "network"
DECISIVE_LOG_EVIDENCE = 3.0  # a Bayes factor of 20


class Gap(NamedTuple):
    """How far a model is behind the best in log evidence, with the Monte Carlo error of that."""

    model: str
    size: float
    error: float

    @property
    def is_decisive(self) -> bool:
        return self.size - 3 * self.error > DECISIVE_LOG_EVIDENCE


def rivals(models: Mapping[str, Any]) -> dict[str, Any]:
    """Those that can be the best: not the network, nor a yardstick."""
    return {name: each for name, each in models.items() if name != NETWORK and "gain" not in each}


def gaps(models: Mapping[str, Any], best: str) -> list[Gap]:
    """Of the other rivals, the nearest first."""
    top = models[best]
    found = [
        Gap(
            name,
            top["log_evidence"] - each["log_evidence"],
            float(np.hypot(top["log_evidence_se"], each["log_evidence_se"])),
        )
        for name, each in rivals(models).items()
        if name != best
    ]
    return sorted(found, key=lambda gap: gap.size)


def failed_models(models: Mapping[str, Any]) -> list[str]:
    """Those whose fit did not pass its own checks. While there is one, no model is named best."""
    return [
        name
        for name, each in models.items()
        if not all(row["passed"] for row in each.get("diagnostics", ()))
    ]
