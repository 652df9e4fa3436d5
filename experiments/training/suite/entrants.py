"""The agents that ship with the suite. Each is a `make_agent`, as a user would write one."""

from functools import partial
from typing import Any

import numpy as np

from hetevidence_gym.agents.settings import UNAIDED
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.training.suite.foils import MEMORY, foil_for
from hetevidence_gym.experiments.training.suite.runs import blind_values
from hetevidence_gym.suite import ENVS, EXTRA_ENVS
from hetevidence_gym.wrappers import SufficientState

FOIL = "foil"
# benchmarks/tune_baselines.py chose these.
TUNED: dict[str, Any] = UNAIDED | {
    "head_size": 64,
    "gae_lambda": 0.95,
    "fewest_updates": 1_000,
    "ent_coef": 0.01,
    "final_ent_coef": 0.0,
}


def ours(env: Any, seed: int, steps: int, **settings: Any) -> Any:
    from hetevidence_gym.agents import RecurrentA2C

    return RecurrentA2C("GruPolicy", env, seed=seed, **settings).learn(steps)


def with_frames(env: Any, seed: int, steps: int, frames: int, **settings: Any) -> Any:
    """Its cell is fixed to hold the latest observations, so only its heads learn."""
    import torch

    from hetevidence_gym.agents import RecurrentA2C

    (width,) = env.observation_space.shape
    units = frames * width
    model = RecurrentA2C("GruPolicy", env, seed=seed, cell="relu", hidden_size=units, **settings)
    shift, zeros = torch.eye(units + width)[:units], torch.zeros(units)
    weights = {"weight_ih_l0": shift[:, :width], "weight_hh_l0": shift[:, width:]}
    model.policy.cell.load_state_dict(weights | {"bias_ih_l0": zeros, "bias_hh_l0": zeros})
    model.policy.cell.requires_grad_(False)
    return model.learn(steps)


def stock(env: Any, seed: int, steps: int, learner: str) -> Any:
    from hetevidence_gym.experiments.training.suite.peers import LEARNERS

    return LEARNERS[learner].build(env.unwrapped.task, seed).learn(steps)


def optimal(env: Any, _seed: int) -> Any:
    return solution_of(env.unwrapped.task).policy


def foil(env: Any, _seed: int) -> Any:
    return foil_for((ENVS | EXTRA_ENVS)[env.spec.name].ability, env.unwrapped.task)


class Blind:
    def __init__(self, env: Any, _seed: int) -> None:
        self._choice = blind_values(env.unwrapped.task).argmax()

    def predict(self, observation: Any, **_: Any) -> tuple[Any, None]:
        return np.full(len(observation), self._choice), None


# Each with its wrappers.
BUILT_IN: dict[str, tuple[Any, tuple[type, ...]]] = {
    "no-memory": (partial(with_frames, frames=1, **TUNED), ()),
    "four-frames": (partial(with_frames, frames=MEMORY, **TUNED), ()),
    "gru": (partial(ours, **TUNED), ()),
    "lstm": (partial(ours, cell="lstm", **TUNED), ()),
    "ours": (ours, ()),
    "recurrent-ppo": (partial(stock, learner="RecurrentPPO"), ()),
    "ppo": (partial(stock, learner="PPO"), (SufficientState,)),
    FOIL: (foil, ()),
    "optimal": (optimal, ()),
    "blind": (Blind, ()),
}
