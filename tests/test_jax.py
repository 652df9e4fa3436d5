"""The JAX env against NumPy's, and against the solver."""

import importlib

import numpy as np
import pytest
from active_tasks import GLANCE, STARE, board
from tasks import BEADS

from hetevidence_gym import ActiveTask, BlockTask, Cues, InputError, Task
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.metering import metered
from hetevidence_gym.normative import solve

jax = pytest.importorskip("jax")
jax_env = importlib.import_module("hetevidence_gym.jax_env")
LIMITED = ActiveTask(np.eye(2), [GLANCE | {"cost": [0, 0.02]}, STARE | {"uses": 1}], 4, given=1)
BLOCKS = BlockTask(Task(deadline=3), [0.2, 0.5, 0.9], 0.3, 3)
TASKS = {
    "plain": Task(deadline=4, at_deadline="blank", difficulty=[0, 2], strength=[0.5, 1]),
    "switching": Task(hazard=0.3, min_samples=2, timing={"sample": 1, "between": 3}),
    "tokens": Task(evidence={"kind": "tokens", "count": 5}, reward=[1, 0.8, 0.5]),
    "active": LIMITED,
    "blocks": BLOCKS,
    "cued": Cues({"a": Task(evidence=BEADS), "b": Task(0.1, 2, evidence=BEADS, prior_b=0.9)}),
    "cued active": Cues({"a": LIMITED, "b": ActiveTask(np.eye(2), [GLANCE, STARE], 2)}),
    "cued blocks": Cues({"a": BLOCKS, "b": BlockTask(Task(0.1, 2), [0.1, 0.4, 0.6], trials=3)}),
}


class Given:
    """Hands out these uniform numbers in turn."""

    def __init__(self, uniforms):
        self._uniforms = iter(uniforms)

    def random(self, shape=None):
        return next(self._uniforms)


@pytest.mark.parametrize("name", TASKS)
def test_the_same_uniform_numbers_give_the_same_trials(name):
    task, rng = TASKS[name], np.random.default_rng(0)
    ours, theirs = jax_env.HetEvidenceJaxEnv(task), HetEvidenceEnv(task)
    start = jax.jit(lambda uniforms: ours._started(Given(uniforms)))
    step = jax.jit(lambda uniforms, *others: ours._stepped(Given(uniforms), *others))

    def uniforms():
        # JAX draws for every condition or prior, and NumPy for the one in play: so all are alike.
        distinct = 16 if isinstance(task, Task | ActiveTask) else 1
        numbers = rng.random(distinct, np.float32) * np.ones(16, np.float32)
        theirs.np_random = Given(numbers.astype(float))
        return numbers

    for _ in range(60):
        (seen, state), (expected, info), over = start(uniforms()), theirs.reset(), False
        while not over:
            assert np.array_equal(seen, expected)
            assert np.array_equal(ours.action_mask(state), info["action_mask"])
            action = int(np.maximum(*rng.integers(task.actions.count, size=2)))
            seen, state, reward, done, own = step(uniforms(), state, action)
            expected, paid, over, _, info = theirs.step(action)
            assert (float(reward), bool(done)) == (pytest.approx(paid), over)
            for key in own.keys() & info.keys():
                assert float(own[key]) == pytest.approx(float(info[key])), key


@pytest.mark.parametrize("name", ["active", "cued blocks"])
def test_under_jit_and_vmap_the_optimum_earns_its_value_and_steps_are_counted(name):
    from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

    (env, params), policy = jax_env.make(task=(task := TASKS[name])), solve(task).policy
    env, keys = (
        LogWrapper(FlattenObservationWrapper(env)),
        jax.random.split(jax.random.key(0), 8_000),
    )
    with metered(task, 10**6) as meter:
        seen, state = jax.vmap(env.reset, (0, None))(keys, params)
        step = jax.jit(jax.vmap(env.step, (0, 0, 0, None)))
        earned, playing, done, memory, steps = 0, np.ones(len(keys), bool), None, None, 0
        while playing.any():
            actions, memory = policy.predict(np.asarray(seen), memory, done)
            keys, steps = jax.vmap(jax.random.fold_in, (0, None))(keys, 1), steps + 1
            seen, state, reward, done, _ = step(keys, state, actions, params)
            done = np.asarray(done)
            earned, playing = earned + np.asarray(reward, float) * playing, playing & ~done
    earned /= task.trials_per_episode
    assert earned.mean() == pytest.approx(
        solve(task).value, abs=4 * earned.std() / len(keys) ** 0.5
    )
    assert meter.steps == steps * len(keys)


def test_an_agent_that_answers_in_jax_arrays_is_scored():
    class FollowsTheFirst:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return jax.numpy.where(observation.any(axis=1), observation.argmax(axis=1), 2), None

    task = Task(evidence=BEADS)
    expected = solve(task).value - (max(BEADS["p_a"]) - 0.01)
    assert evaluate(FollowsTheFirst(), task, 500).regret == pytest.approx(expected)


def test_what_it_cannot_play_is_refused():
    with pytest.raises(InputError, match="table of stimuli"):
        jax_env.make(evidence="gaussian")
    with pytest.raises(InputError, match="not one of this package's"):
        jax_env.make("CartPole-v1")
    many = [GLANCE | {"name": f"s{n}", "uses": 1} for n in range(25)]
    with pytest.raises(InputError, match="needs 64 bits"):
        jax_env.make(task=ActiveTask(np.eye(2), many, 3))
    assert jax_env.make(task=board(9))[0].num_actions == 11
