"""Who competes, and with what settings.

The stock defaults suit long episodes and dense rewards. Here every peer gets the native vector
env, no discounting, and a rate that falls to 0, as our own agent does.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule

from hetevidence_gym.agents import HetEvidenceVecEnv, RecurrentA2C
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative import Rule, Sprt, best_constant_bound
from hetevidence_gym.normative.rules import stop_then_choose
from hetevidence_gym.task import Task
from hetevidence_gym.wrappers import SufficientState


@dataclass(frozen=True)
class Learner:
    algorithm: Any
    policy: str
    envs: int
    settings: dict[str, Any]
    wrappers: tuple[type, ...] = (SufficientState,)

    def build(self, task: Task, seed: int) -> BaseAlgorithm:
        env = HetEvidenceVecEnv(self.envs, self.wrappers, **task.to_dict())
        settings = copy.deepcopy(self.settings)  # A2C writes into its policy_kwargs
        model: BaseAlgorithm = self.algorithm(self.policy, env, seed=seed, device="cpu", **settings)
        model.set_logger(Logger(None, []))
        return model


def _falling(rate: float) -> dict[str, Any]:
    return {"learning_rate": LinearSchedule(rate, 0.0, 1.0), "gamma": 1.0}


_PPO = _falling(3e-3) | {"n_steps": 32, "batch_size": 512, "n_epochs": 5, "ent_coef": 0.01}
_A2C = _falling(3e-3) | {"n_steps": 8, "ent_coef": 0.01}
_DQN = _falling(2e-3) | {
    "buffer_size": 200_000,
    "learning_starts": 2_000,
    "batch_size": 256,
    "train_freq": 2,
    "target_update_interval": 2_000,
    "exploration_fraction": 0.3,
}
_ONE_LSTM = {
    "lstm_hidden_size": 64,
    "net_arch": [32],
    "shared_lstm": True,
    "enable_critic_lstm": False,
}
_RECURRENT_PPO = _PPO | _falling(5e-3) | {"n_steps": 16, "n_epochs": 4, "policy_kwargs": _ONE_LSTM}

LEARNERS = {
    "RecurrentPPO": Learner(RecurrentPPO, "MlpLstmPolicy", 128, _RECURRENT_PPO, wrappers=()),
    "MaskablePPO": Learner(MaskablePPO, "MlpPolicy", 64, _PPO),
    "PPO": Learner(PPO, "MlpPolicy", 64, _PPO),
    "DQN": Learner(DQN, "MlpPolicy", 32, _DQN),
    "A2C": Learner(A2C, "MlpPolicy", 32, _A2C),
    "RecurrentA2C": Learner(RecurrentA2C, "GruPolicy", 1, {}, wrappers=()),
}


class _Random(Rule):
    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        return stop_then_choose(np.full(np.shape(evidence_log10), 2 / 3), 0.5)


RULES: dict[str, Callable[[Task], Rule]] = {
    "best constant bound": best_constant_bound,
    "SPRT (errors 0.05)": Sprt,
    "random": _Random,
}
TASKS = {
    "cost 0.01": Task(cost=0.01),
    "cost 0.02, deadline 10": Task(cost=0.02, deadline=10),
    "hard or easy": Task(cost=0.01, difficulty=(0.5, 2)),
}
