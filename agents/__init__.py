"""The recurrent A2C agent. It learns from observations and rewards alone."""

from hetevidence_gym.agents.a2c import RecurrentA2C, load_agent
from hetevidence_gym.agents.cell import Cell
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.settings import Settings
from hetevidence_gym.agents.vec_env import HetEvidenceVecEnv

__all__ = ["Cell", "GruPolicy", "HetEvidenceVecEnv", "RecurrentA2C", "Settings", "load_agent"]
