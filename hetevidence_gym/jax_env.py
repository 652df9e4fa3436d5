"""Any task with a table of stimuli as a gymnax env, for `jax.jit` and `jax.vmap`.

It runs the very dynamics of the NumPy envs, on a copy whose tables are JAX arrays.
"""

import inspect
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np

try:
    import jax
    import jax.numpy as jnp
    from flax import struct
    from gymnax.environments import environment, spaces
except ImportError as error:
    raise ImportError('the JAX env needs: pip install "hetevidence-gym[jax]"') from error

from hetevidence_gym.actions import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Evidence
from hetevidence_gym.metering import METERS, Meter
from hetevidence_gym.protocol import AnyTask, Dynamics, task_from


@struct.dataclass
class State(environment.EnvState):  # type: ignore[misc]
    """`time` counts the episode's steps, and the rest is as in `Transition`."""

    hidden: Any
    samples: Any
    stimulus: Any
    shown: Any


class _Draws:
    """What the dynamics ask of a NumPy generator, from a key."""

    def __init__(self, key: Any) -> None:
        self._key, self._count = key, 0

    def random(self, shape: Any = None) -> Any:
        self._count += 1
        return jax.random.uniform(jax.random.fold_in(self._key, self._count), shape or ())


def _with_jax_arrays(thing: Any, copies: dict[int, Any]) -> Any:
    convert = partial(_with_jax_arrays, copies=copies)
    if isinstance(thing, np.ndarray):
        return jnp.asarray(thing)
    if isinstance(thing, dict):
        return {key: convert(each) for key, each in thing.items()}
    if type(thing) in (list, tuple):
        return type(thing)(map(convert, thing))
    if isinstance(thing, partial):
        return partial(thing.func, *map(convert, thing.args))
    is_ours = type(thing).__module__.startswith("hetevidence_gym")
    if not (is_ours or isinstance(thing, AnyTask | Dynamics | Evidence)):
        return thing
    if id(thing) not in copies:
        copies[id(thing)] = copy = object.__new__(type(thing))
        for name, _ in inspect.getmembers(type(thing), lambda m: isinstance(m, cached_property)):
            getattr(thing, name)  # now, while its tables are NumPy's
        vars(copy).update(convert(vars(thing)))
    return copies[id(thing)]


class HetEvidenceJaxEnv(environment.Environment):  # type: ignore[misc]
    """`HetEvidenceEnv` has the rules. As in gymnax, a finished episode is reset in the same step.

    For example, `env, params = make("HetEvidence-v0", cost=0.02)`, and then
    `observation, state = env.reset(key, params)`. An action must be one of the task's.
    """

    def __init__(self, task: AnyTask) -> None:
        self.task, dynamics = task, task.dynamics()
        if task.stimuli_per_source is None:
            raise InputError("the JAX env needs evidence with a table of stimuli")
        if dynamics.hidden_limit > 2**31 and not jax.config.read("jax_enable_x64"):
            raise InputError("this task's state needs 64 bits; set JAX_ENABLE_X64=1")
        with jax.ensure_compile_time_eval():
            self._dynamics = _with_jax_arrays(dynamics, {})

    @property
    def default_params(self) -> Any:
        return environment.EnvParams(max_steps_in_episode=SAMPLE_CAP * self.task.trials_per_episode)

    def reset_env(self, key: Any, params: Any) -> tuple[Any, State]:
        return self._started(_Draws(key))

    def step_env(self, key: Any, state: State, action: Any, params: Any) -> tuple[Any, ...]:
        observation, state, reward, done, info = self._stepped(_Draws(key), state, action)
        return observation, state, reward, done | (state.time >= params.max_steps_in_episode), info

    def _started(self, rng: Any) -> tuple[Any, State]:
        zero, hidden = jnp.asarray(0, int), jnp.asarray(self._dynamics.start(rng), int)
        state = State(zero, hidden, zero, zero, jnp.asarray(False))
        return self.get_obs(state), state

    def _stepped(self, rng: Any, state: State, action: Any) -> tuple[Any, ...]:
        dynamics, action = self._dynamics, jnp.asarray(action, int)
        moved = dynamics.step(rng, state.hidden, state.samples, action)
        after = State(state.time + 1, moved.hidden, moved.samples, moved.stimulus, moved.shown)
        done, reward = moved.terminated | (moved.samples == SAMPLE_CAP), moved.reward
        for meter in METERS:
            reward = self._counted(meter, reward, moved.ends_trial)
        chose = moved.ends_trial & (action < self.task.actions.first_source)
        choice = jnp.where(chose, action, NO_CHOICE)
        revealed = dynamics.revealed(state.hidden)
        info = {name: jnp.where(moved.ends_trial, each, -1) for name, each in revealed.items()}
        info |= dynamics.told(state.hidden) | {
            "samples": moved.samples,
            "choice": choice,
            "is_success": dynamics.is_right(choice, state.hidden),
            "discount": 1.0 - moved.terminated,
        }
        if moved.seconds is not None:
            info["seconds"] = moved.seconds
        return self.get_obs(after), after, reward, done, info

    def _counted(self, meter: Meter, reward: Any, ends_trial: Any) -> Any:
        """The reward passes through the callback, or JAX would leave that out."""

        def count(own: Any, ends: Any) -> Any:
            meter.add(self.task, np.asarray(own), np.asarray(ends))
            return own

        return jax.pure_callback(count, reward, reward, ends_trial, vmap_method="broadcast_all")

    def get_obs(self, state: State, params: Any = None, key: Any = None) -> Any:
        return self._dynamics.observe(state.stimulus, state.shown, state.hidden)

    def action_mask(self, state: State) -> Any:
        """Returns 1 for each action that can do any good in this state."""
        return self._dynamics.action_mask(state.samples, state.hidden)

    @property
    def num_actions(self) -> int:
        return self.task.actions.count

    def action_space(self, params: Any = None) -> Any:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: Any = None) -> Any:
        box = self.task.observation_space()
        return spaces.Box(jnp.asarray(box.low), jnp.asarray(box.high), box.shape, jnp.float32)


def make(env_id: str = "HetEvidence-v0", **arguments: Any) -> tuple[HetEvidenceJaxEnv, Any]:
    """Returns the env and its parameters, as `gymnax.make` does, from what `gym.make` takes."""
    if (spec := gym.spec(env_id)).vector_entry_point != gym.spec(
        "HetEvidence-v0"
    ).vector_entry_point:
        raise InputError(f"{env_id} is not one of this package's envs, or has wrappers")
    given = spec.kwargs | arguments
    task, kind = given.pop("task", None), given.pop("kind", None)
    env = HetEvidenceJaxEnv(task_from(task, given, kind))
    return env, env.default_params
