"""The recurrent A2C agent. It learns from observations and rewards alone."""

from pkgutil import iter_modules
from typing import TYPE_CHECKING

import lazy_loader

from hetevidence_gym.agents.requirements import require_torch as _require_torch

__all__ = ["Cell", "GruPolicy", "HetEvidenceVecEnv", "RecurrentA2C", "Settings", "load_agent"]

if TYPE_CHECKING:
    from hetevidence_gym.agents.a2c import RecurrentA2C, load_agent
    from hetevidence_gym.agents.cell import Cell
    from hetevidence_gym.agents.policy import GruPolicy
    from hetevidence_gym.agents.settings import Settings
    from hetevidence_gym.agents.vec_env import HetEvidenceVecEnv
else:  # so that a sweep is planned without waiting for torch
    _load, __dir__, _ = lazy_loader.attach(
        __name__,
        [each.name for each in iter_modules(__path__)],
        {
            "a2c": ["RecurrentA2C", "load_agent"],
            "cell": ["Cell"],
            "policy": ["GruPolicy"],
            "settings": ["Settings"],
            "vec_env": ["HetEvidenceVecEnv"],
        },
    )

    def __getattr__(name: str) -> object:
        if name in __all__ and name != "Settings":
            _require_torch()
        return _load(name)
