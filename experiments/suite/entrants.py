"""The agents that ship with the suite. Each is a `make_agent`, as a user would write one."""

from dataclasses import replace
from typing import Any

from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.normative.optimum import Greedy
from hetevidence_gym.wrappers import ChargeForTime, SufficientState

# Small budgets, so that anyone can make the baselines again in under an hour.
_OUR_EPISODES, _RECURRENT_PPO_STEPS, _PPO_STEPS = 600_000, 100_000, 150_000


def ours(env: Any, seed: int) -> Any:
    from hetevidence_gym.agents import RecurrentA2C

    return RecurrentA2C("GruPolicy", env, seed=seed, episodes=_OUR_EPISODES).learn()


def _stock(name: str, env: Any, seed: int, steps: int) -> Any:
    from hetevidence_gym.experiments.suite.peers import LEARNERS

    learner, task = LEARNERS[name], env.unwrapped.task
    if task.timing is not None:
        learner = replace(learner, wrappers=(*learner.wrappers, ChargeForTime))
    return learner.build(task, seed).learn(steps)


def recurrent_ppo(env: Any, seed: int) -> Any:
    return _stock("RecurrentPPO", env, seed, _RECURRENT_PPO_STEPS)


def ppo(env: Any, seed: int) -> Any:
    return _stock("PPO", env, seed, _PPO_STEPS)


def optimal(env: Any, _seed: int) -> Any:
    return solution_of(env.unwrapped.task).policy


def blind(env: Any, _seed: int) -> Any:
    return Greedy(solution_of(env.unwrapped.task), never_samples=True)


BUILT_IN = {
    "ours": (ours, ()),
    "recurrent-ppo": (recurrent_ppo, ()),
    "ppo": (ppo, (SufficientState,)),
    "optimal": (optimal, ()),
    "blind": (blind, ()),
}
