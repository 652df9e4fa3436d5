"""Each speed beside its peer, in one run on one core, as medians over repeats.

python benchmarks/speed.py [--repeats N] [--steps N] [--ppo-steps N] [--only NAME ...]
"""

import argparse
import os
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import peers
from scipy.stats import norm
from stable_baselines3.common.callbacks import BaseCallback

from hetevidence_gym import Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.agents.callbacks import BatchCallback
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.experiments.training.suite.peers import LEARNERS
from hetevidence_gym.normative import solve

ID, TASK, GOAL = "HetEvidence-v0", Task(cost=0.01), 0.002
PPO = LEARNERS["RecurrentPPO"]
# The candidate of tune_peers.py that learns this one task best. The contest's has more steps/s.
_RACING = {
    "gae_lambda": 0.8,
    "batch_size": 1_024,
    "n_epochs": 4,
    "policy_kwargs": PPO.settings["policy_kwargs"]
    | {"shared_lstm": True, "enable_critic_lstm": False},
}
RACING_PPO = replace(PPO, settings=PPO.settings | _RACING)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def show(what: str, ours: float, peer_name: str, peer: float, ratio: float, target: str) -> None:
    print(
        f"{what}: {ours:,.4g}; {peer_name}: {peer:,.4g}; ratio {ratio:.3g} (target {target})",
        flush=True,
    )


def in_turns(repeats: int, *measures: Callable[[], float]) -> list[float]:
    """Alternating, so that a change in the machine's load falls on both sides."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def our_rate(task: Task) -> float:
    model = RecurrentA2C("GruPolicy", gym.make(ID, task=task), seed=0)
    return 1 / seconds(model.learn) * model.num_timesteps


def training(options: argparse.Namespace) -> None:
    RecurrentA2C("GruPolicy", gym.make(ID)).learn(1_000)  # compiles
    others = {"a plain torch loop": peers.torch_loop, "a jitted JAX scan": peers.jax_scan}
    for evidence, target in (("gaussian", "2.7"), ("shapes", "4")):
        task = Task(cost=0.01, evidence=evidence)
        measures = (partial(each, task) for each in (our_rate, *others.values()))
        ours, *theirs = in_turns(options.repeats, *measures)
        for name, rate in zip(others, theirs, strict=True):
            show(f"training steps/s, {evidence}", ours, name, rate, ours / rate, target)
    ppo = PPO.build(TASK, 0)
    rate = 1 / seconds(partial(ppo.learn, 20_000)) * ppo.num_timesteps
    show("training steps/s, shapes", ours, "RecurrentPPO", rate, ours / rate, "30")


class UntilGoal(BaseCallback):
    """Checks greedy regret at each tenth more of training time. Checking is not counted."""

    def __init__(self) -> None:
        super().__init__()
        self.trained, self.reached, self._due = 0.0, False, 0.2

    def _on_training_start(self) -> None:
        self._resumed = time.perf_counter()

    def _on_rollout_start(self) -> None:
        self.trained += time.perf_counter() - self._resumed
        if self.trained >= self._due:
            if evaluate(self.model, TASK, 4_000, greedy=True).regret <= GOAL:
                self.reached = True
                raise StopIteration
            self._due = 1.1 * self.trained
        self._resumed = time.perf_counter()

    def _on_training_end(self) -> None:
        self._due = 0.0
        self._on_rollout_start()

    def _on_step(self) -> bool:
        return True


class UntilGoalByBatch(UntilGoal, BatchCallback):
    pass


def race(model, watch: UntilGoal, steps: int) -> UntilGoal:
    with suppress(StopIteration):
        model.learn(steps, watch)
    return watch


def time_to_goal(options: argparse.Namespace) -> None:
    """Each anneals over its budget. Our misses count as never, and the peer's as arriving then."""
    ours, stock = [], []
    for seed in range(options.repeats):
        for own_seed in range(3 * seed, 3 * seed + 3):  # ours are cheap to repeat
            model = RecurrentA2C("GruPolicy", gym.make(ID), seed=own_seed)
            ours.append(race(model, UntilGoalByBatch(), options.steps))
        stock.append(race(RACING_PPO.build(TASK, seed), UntilGoal(), options.ppo_steps))
    quick = statistics.median(run.trained if run.reached else np.inf for run in ours)
    slow = statistics.median(run.trained for run in stock)
    show(f"seconds to greedy regret {GOAL}", quick, "RecurrentPPO", slow, slow / quick, "50")
    for name, runs in (("ours", ours), ("RecurrentPPO", stock)):
        times = (f"{run.trained:.3g}{'' if run.reached else ' (capped)'}" for run in runs)
        print(f"  {name}, by seed: {', '.join(times)}", flush=True)


def random_actions(env_id: str, shape: tuple[int, ...], choices: int) -> np.ndarray:
    """Ours samples 7 times in 8, which gives trials of their usual length."""
    chances = (1 / 16, 1 / 16, 7 / 8) if env_id == ID else None
    return np.random.default_rng(0).choice(choices, shape, p=chances)


def vector_rate(env_id: str) -> float:
    """Steps spent on resets are not counted."""
    env = gym.make_vec(env_id, num_envs=4_096)
    env.reset(seed=0)
    actions, results = random_actions(env_id, (300, 4_096), env.single_action_space.n), []
    elapsed = seconds(lambda: results.extend(env.step(row)[2:4] for row in actions))
    return (actions.size - np.any(results[:-1], axis=1).sum()) / elapsed


def scalar_rate(env_id: str) -> float:
    env = gym.make(env_id)
    env.reset(seed=0)
    actions = random_actions(env_id, (20_000,), env.action_space.n).tolist()
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return len(actions) / (time.perf_counter() - start)


def envs(options: argparse.Namespace) -> None:
    for kind, rate, peer_id in (
        ("vector", vector_rate, "CartPole-v1"),
        ("scalar", scalar_rate, "FrozenLake-v1"),
    ):
        ours, peer = in_turns(3 * options.repeats, partial(rate, ID), partial(rate, peer_id))
        show(f"{kind} env steps/s", ours, peer_id, peer, ours / peer, "1")


def jax_rate(env_id: str) -> float:
    """A jitted scan over 4,096 envs, which reads every observation."""
    import gymnax
    import jax

    from hetevidence_gym import jax_env

    env, params = (jax_env if env_id == ID else gymnax).make(env_id)
    actions = random_actions(env_id, (300, 4_096), env.num_actions)

    def step(state, inputs):
        keys = jax.random.split(inputs[0], 4_096)
        seen, state, reward, *_ = jax.vmap(env.step, (0, 0, 0, None))(
            keys, state, inputs[1], params
        )
        return state, seen.sum() + reward.sum()

    keys = jax.random.split(jax.random.key(0), 4_096)
    _, start = jax.vmap(env.reset, (0, None))(keys, params)
    play = jax.jit(partial(jax.lax.scan, step))
    play(start, inputs := (keys[:300], jax.numpy.asarray(actions)))[1].block_until_ready()
    return actions.size / seconds(lambda: play(start, inputs)[1].block_until_ready())


def jax_envs(options: argparse.Namespace) -> None:
    measures = partial(jax_rate, ID), partial(jax_rate, "CartPole-v1")
    ours, peer = in_turns(options.repeats, *measures)
    show("JAX env steps/s", ours, "gymnax's CartPole", peer, ours / peer, "1")


def frames(options: argparse.Namespace) -> None:
    class TenSamples:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            state = np.where(episode_start, 0, 0 if state is None else state + 1)
            return 2 * (state < 10), state

    def taken(*wrappers) -> float:
        return seconds(lambda: evaluate(TenSamples(), TASK, 50_000, wrappers=wrappers))

    stacked = partial(gym.wrappers.FrameStackObservation, stack_size=4)
    behind, plain = in_turns(options.repeats, partial(taken, stacked), taken)
    show(
        "seconds to score behind four frames", behind, "with no wrapper", plain, behind / plain, "1"
    )


def dense_quadrature() -> float:
    belief, sample = np.linspace(0, 1, 1_001), np.linspace(-27, 27, 5_400)
    for_a, for_b = (norm.pdf(sample, mean, 5) * (sample[1] - sample[0]) for mean in (-2.2, 2.2))
    chance = np.outer(belief, for_b) + np.outer(1 - belief, for_a)
    after = np.outer(belief, for_b) / chance
    value = stop = np.maximum(belief, 1 - belief)
    for _ in range(10):
        value = np.maximum(
            stop, np.einsum("ij,ij->i", chance, np.interp(after, belief, value)) - 0.01
        )
    return float(value[500])


def solver(options: argparse.Namespace) -> None:
    def exact() -> float:
        return solve(Task(evidence="gaussian", deadline=10)).value

    def ours() -> float:
        return statistics.median(seconds(exact) for _ in range(21))

    quick, dense = in_turns(options.repeats, ours, partial(seconds, dense_quadrature))
    name = f"dense quadrature (values differ by {abs(exact() - dense_quadrature()):.1e})"
    show("Gaussian solve, seconds", quick, name, dense, dense / quick, "100")


if __name__ == "__main__":
    every = envs, jax_envs, frames, solver, training, time_to_goal
    benchmarks = {each.__name__: each for each in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=700_000, help="our budget in time_to_goal")
    parser.add_argument("--ppo-steps", type=int, default=600_000, help="and the peer's")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "the agent")
    if hasattr(os, "sched_setaffinity"):  # JAX has no other limit on its threads
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with one_thread():
        for name in options.only:
            benchmarks[name](options)
