"""The fast way to collect a batch: a cohort of the native vector env, and a tree of states."""

from typing import Any

import numpy as np

from hetevidence_gym.agents import kernels
from hetevidence_gym.agents.batch import NONE, Batch, Outcomes, row_budget
from hetevidence_gym.agents.exploring import NO_EXPLORING, Exploring, forced_sources
from hetevidence_gym.agents.heads import FusedHeads, TorchHeads, can_fuse
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.tree import Numbering, Tree
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.task import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.vector import Cohort, NativeVectorEnv

_NODES_IN_PLAY = 2**17


class NativeRollout:
    def __init__(self, env: NativeVectorEnv, policy: GruPolicy, rng: np.random.Generator):
        self._env, self._policy, self._rng = env, policy, rng
        self._tree, self._fused, self._number = Tree(policy.cell), FusedHeads(policy), Numbering()

    def _levels(
        self, cohort: Cohort, forced: Ints, greedy: bool, most_rows: float, most_samples: int
    ) -> dict[str, list[Any]]:
        """Plays the cohort. Each list has an array for each step, with an entry a running trial."""
        policy = self._policy
        if self._tree.cell is not policy.cell:
            self._tree = Tree(policy.cell)
        tree, noise = self._tree, policy.lstm_actor.noise
        self._heads = heads = self._fused if can_fuse(policy) else TorchHeads(policy)
        tree.start(noise, self._rng)
        heads.start()

        live, last_forced = np.arange(len(forced)), forced.max()
        in_step = cohort.dynamics.trials_keep_in_step
        parents, above, rows = np.full(len(live), NONE), 1, 0
        names = ("episode", "node", "action", "outcome", "running", "is_forced", "child")
        levels: dict[str, list[Any]] = {name: [] for name in names}
        while len(live):
            base, step, kinds = tree.nodes, len(levels["node"]), cohort.kinds_of_observation
            if kinds and not noise and (step == 0 or above < len(levels["node"][-1])):
                keys = (parents - (base - above)) * kinds + cohort.observation_kinds()
                local, first = self._number(keys, above * kinds)
            else:
                local = first = np.arange(len(live))
            logits = heads.logits(tree.grow(parents[first], cohort.observations(first)))
            node, above = local + base, len(first)
            levels["child"].append(node)
            if rows >= most_rows or step == most_samples:
                break

            if greedy:
                action = logits.argmax(axis=1)[local]
            else:
                action = np.empty(len(live), np.intp)
                uniform, scratch = self._rng.random(len(live)), np.empty(logits.shape, np.float32)
                kernels.draw_actions(logits, local, uniform, scratch, action)
            is_forced = forced[live] > cohort.samples
            if last_forced > (step if in_step else 0):
                sources = forced_sources(cohort.dynamics.actions, self._rng, len(live))
                action = np.where(is_forced, sources, action)
            outcome, running = cohort.step(action)
            for name, each in zip(
                names, (live, node, action, outcome, running + rows, is_forced), strict=False
            ):
                levels[name].append(each)
            rows += len(live)
            live, parents = live[running], node[running]
        return levels

    def collect(self, episodes: int, exploring: Exploring = NO_EXPLORING) -> Batch:
        cohort, forced = self._env.cohort(episodes), exploring.forced_samples(self._rng, episodes)
        levels = self._levels(cohort, forced, False, row_budget(episodes), SAMPLE_CAP)
        sizes, steps = [len(each) for each in levels["node"]], levels.pop("outcome")
        episode, node, action, continued, is_forced, child = map(np.concatenate, levels.values())
        reward = np.concatenate([each.reward for each in steps])
        hidden, dynamics = np.concatenate([each.hidden for each in steps]), cohort.dynamics
        right = dynamics.is_right(dynamics.actions.choice_made_by(action), hidden)
        next_row, next_node = np.full((2, len(node)), NONE)
        next_node[continued] = child[episodes:]
        next_row[continued[: len(node) - episodes]] = np.arange(episodes, len(node))
        ends_trial = np.concatenate([dynamics.ends_trial(each) for each in steps])
        next_row[ends_trial] = next_node[ends_trial] = NONE
        outcomes = Outcomes(
            returns=np.bincount(episode, reward).astype(float),
            lengths=np.bincount(episode),
            success=np.bincount(episode, right & ends_trial)
            / np.bincount(episode, next_row == NONE),
            explored=forced > 0,
        )
        timed = steps[0].seconds is not None
        return Batch(
            *self._heads.outputs(self._tree.outputs()),
            level_sizes=sizes,
            outcomes=outcomes,
            episode=episode,
            node=node,
            action=action,
            chosen=~is_forced,
            reward=reward,
            seconds=np.concatenate([each.seconds for each in steps]) if timed else None,
            next_row=next_row,
            next_node=next_node,
            condition=cohort.conditions,
        )

    def play(self, trials: int, greedy: bool, most_samples: int) -> tuple[Ints, Ints, Ints, Floats]:
        """Each trial's target, choice and samples, and all their stimuli end to end."""
        parts, size = [], 256
        while trials:
            trials -= (size := min(size, trials))
            cohort = self._env.cohort(size)
            levels = self._levels(cohort, np.zeros(size, np.intp), greedy, np.inf, most_samples)
            episode, action, continued = (
                np.concatenate(levels[name]) for name in ("episode", "action", "running")
            )
            hidden = np.concatenate([each.hidden for each in levels["outcome"]])
            stimuli = np.concatenate([each.stimulus * each.shown for each in levels["outcome"]])
            target, choice = np.full((2, size), NO_CHOICE)
            # The last row of each trial stays.
            target[episode] = cohort.dynamics.target(hidden)
            choice[episode] = cohort.dynamics.actions.choice_made_by(action)
            samples = np.bincount(episode[continued], minlength=size)
            choice[samples == most_samples] = NO_CHOICE
            in_order = continued[np.argsort(episode[continued], kind="stable")]
            parts.append((target, choice, samples, stimuli[in_order].astype(float)))
            size = max(min(_NODES_IN_PLAY * size // len(episode), 2**14), 1)
        return tuple(map(np.concatenate, zip(*parts, strict=True)))  # type: ignore[return-value]
