"""The fast way to collect a batch: a cohort of the native vector env, and a tree of states."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.agents import kernels
from hetevidence_gym.agents.batch import NONE, Batch, Outcomes, row_budget
from hetevidence_gym.agents.exploring import NO_EXPLORING, Exploring, forced_sources
from hetevidence_gym.agents.heads import FusedHeads, TorchHeads, can_fuse
from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.tree import Numbering, Tree
from hetevidence_gym.evidence import Ints
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.vector import Cohort

_NODES_IN_PLAY = 2**17


class NativeRollout:
    def __init__(self, task: AnyTask, policy: GruPolicy, rng: np.random.Generator, seed: int):
        """`rng` draws the actions, and `seed` fixes the task's own chance."""
        self._task, self._policy, self._rng = task, policy, rng
        self._cohort = partial(Cohort, task, np.random.default_rng(seed))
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
        in_step = cohort.keeps_in_step
        parents, above, rows = np.full(len(live), NONE), 1, 0
        names = ("episode", "node", "action", "outcome", "running", "is_forced", "hidden", "child")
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
                sources = forced_sources(self._task.actions, self._rng, len(live))
                action = np.where(is_forced, sources, action)
            hidden = cohort.hidden
            outcome, running = cohort.step(action)
            for name, each in zip(
                names,
                (live, node, action, outcome, running + rows, is_forced, hidden),
                strict=False,
            ):
                levels[name].append(each)
            rows += len(live)
            live, parents = live[running], node[running]
        return levels

    def collect(self, episodes: int, exploring: Exploring = NO_EXPLORING) -> Batch:
        cohort, forced = self._cohort(episodes), exploring.forced_samples(self._rng, episodes)
        levels = self._levels(cohort, forced, False, row_budget(episodes), SAMPLE_CAP)
        sizes, steps = [len(each) for each in levels["node"]], levels.pop("outcome")
        episode, node, action, continued, is_forced, hidden, child = map(
            np.concatenate, levels.values()
        )
        reward = np.concatenate([each.reward for each in steps])
        ends = np.flatnonzero(np.concatenate([each.ends_trial for each in steps]))
        choice = self._task.actions.choice_made_by(action[ends])
        right = cohort.dynamics.is_right(choice, hidden[ends])
        next_row, next_node = np.full((2, len(node)), NONE)
        next_node[continued] = child[episodes:]
        next_row[continued[: len(node) - episodes]] = np.arange(episodes, len(node))
        next_row[ends] = next_node[ends] = NONE
        outcomes = Outcomes(
            returns=np.bincount(episode, reward).astype(float),
            lengths=np.bincount(episode),
            success=np.bincount(episode[ends], right, episodes)
            / np.bincount(episode, next_row == NONE),
            explored=forced > 0,
        )
        timed = steps[0].seconds is not None
        return Batch(
            *self._heads.outputs(states := self._tree.outputs()),
            states,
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

    def play(self, episodes: int, greedy: bool, most_samples: int) -> dict[str, NDArray[Any]]:
        """An entry an action, episode after episode: `over`, `reward`, and the env's `info`."""
        parts, size, dynamics = [], 256, self._task.dynamics()
        while episodes:
            episodes -= (size := min(size, episodes))
            unforced = np.zeros(size, np.intp)
            levels = self._levels(self._cohort(size), unforced, greedy, np.inf, most_samples)
            order = np.argsort(episode := np.concatenate(levels["episode"]), kind="stable")
            action, hidden = (np.concatenate(levels[name])[order] for name in ("action", "hidden"))
            moves = zip(*(each[:-2] for each in levels["outcome"]), strict=True)
            stimulus, shown, reward, ended, _, samples = (np.concatenate(x)[order] for x in moves)
            over = np.diff(episode[order], append=-1) != 0
            choice = np.where(ended, self._task.actions.choice_made_by(action), NO_CHOICE)
            steps = {"over": over, "reward": reward, "samples": samples, "choice": choice}
            steps |= {name: np.where(over, x, -1) for name, x in dynamics.revealed(hidden).items()}
            parts.append(steps | {"stimulus": stimulus * shown} | dynamics.told(hidden))
            size = max(min(_NODES_IN_PLAY * size // len(episode), 2**14), 1)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
