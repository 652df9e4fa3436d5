"""The recurrent A2C agent. It learns from observations and rewards alone."""

from pkgutil import iter_modules
from typing import TYPE_CHECKING

import lazy_loader

__all__ = ["Cell", "GruPolicy", "HetEvidenceVecEnv", "RecurrentA2C", "Settings", "load_agent"]

if TYPE_CHECKING:
    from hetevidence_gym.agents.a2c import RecurrentA2C, load_agent
    from hetevidence_gym.agents.cell import Cell
    from hetevidence_gym.agents.policy import GruPolicy
    from hetevidence_gym.agents.settings import Settings
    from hetevidence_gym.agents.vec_env import HetEvidenceVecEnv
else:  # so that a sweep is planned without waiting for torch
    __getattr__, __dir__, _ = lazy_loader.attach(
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
