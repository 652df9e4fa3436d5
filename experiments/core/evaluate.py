"""`evaluate`: play any agent on a task and score it."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym import wrappers as our_wrappers
from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import InputError, flag, path_value, real, seed_value, warn, whole
from hetevidence_gym.cues import UNCUED_OPTIMUM, Cues
from hetevidence_gym.describing import notebook_html
from hetevidence_gym.experiments.core.networks import Intervened, Intervention, is_our_network
from hetevidence_gym.experiments.core.play import (
    Arena,
    Patience,
    Wrappers,
    checked_wrappers,
    play,
    seeded,
)
from hetevidence_gym.experiments.core.results import result_files
from hetevidence_gym.experiments.core.scoring import (
    WRAPPERS_ASSUMED,
    ReturnCheck,
    Score,
    Tally,
    solution_of,
    trial_regrets,
)
from hetevidence_gym.experiments.core.steps import step_table
from hetevidence_gym.files import write_folder
from hetevidence_gym.protocol import AnyTask, require_any_task

MAX_TRIALS, _MOST_TRIALS_RECORDED = 20_000_000, 500_000
_PILOT_TRIALS = 100
_CHUNK_SAMPLES = 1_000_000
_GIVE_UP_SHARE = 0.25
_KEEP_THE_TASK = [getattr(our_wrappers, name) for name in our_wrappers.__all__]


@dataclass(frozen=True)
class Evaluation(Score):
    """How an agent did on `task`.

    Attributes:
        regret: The expected return that the agent's actions give up against the optimal ones,
            a trial; `regret_se` is its standard error. In a timed task, time is charged at
            `optimal_rate`.
        rate: In a timed task, the agent's expected reward a second; `rate_se` is its error.
        timeouts: Trials that asked for a sample past a "timeout" deadline.
        unfinished: Trials cut off while still sampling. If there are any, regret is a lower bound.
        never_stops: So many were unfinished that the evaluation ended before all trials were run.
        actions: "sampled", "greedy", or "own" for a function, which decides that itself.
        trials: The trial table.
        notes: What the score assumes, and any sign that it does not hold.
        steps: With `record`, the step table of `replay`, as it really happened.
    """

    never_stops: bool
    actions: str
    task: AnyTask
    seed: int
    trials: pd.DataFrame = field(repr=False, compare=False)
    notes: list[str] = field(default_factory=list, compare=False)
    steps: pd.DataFrame | None = field(default=None, repr=False, compare=False)

    @property
    def value(self) -> float:
        """The agent's expected return."""
        if self.rate is not None and self.mean_seconds is not None:
            return self.rate * self.mean_seconds
        return self.optimal_value - self.regret

    def _repr_html_(self) -> str:
        facts = {"task": self.task.described(), "actions": self.actions} | self._facts()
        return notebook_html("Against the optimum", facts, self.notes)

    def summary(self) -> dict[str, Any]:
        """Everything but the tables, ready for JSON."""
        numbers = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        return numbers | {"task": self.task.to_dict()}

    def save(self, folder: str | Path) -> None:
        """Write a new result folder, which `report` can open."""
        content = {"name": str(self.trials["subject"].iloc[0]), "score": self.summary()}
        write_folder(path_value("folder", folder), result_files(self.task, self.trials, content))


def evaluate(
    agent: Any,
    task: AnyTask,
    trials: int = 100_000,
    seed: int = 0,
    *,
    greedy: bool = False,
    wrappers: Wrappers = (),
    name: str = "agent",
    max_samples: int | None = None,
    intervene: Intervention | None = None,
    patience: float | None = None,
    record: bool = False,
) -> Evaluation:
    """Play an agent on a task, and measure its *regret*: what it gives up against the optimum.

    Each action loses V(s) - Q(s, a), the optimum's value less that of the action. Summed over a
    trial, that is the shortfall in return, with far less noise than an average of rewards has.

    Returns an `Evaluation`, with `regret`, `accuracy`, `mean_samples` and the table `trials`:

        result = evaluate(model, Task(cost=0.02), trials=20_000, greedy=True)
        print(result.regret, result.regret_se)

    Args:
        agent: An object with SB3's `predict`, which gets batches, or a function from one
            observation to one action, which gets the trials in order.
        trials: Blocks are played whole, so there it is rounded up.
        greedy: Take the likeliest action instead of sampling one.
        wrappers: What the agent was trained behind, innermost first. They must keep the task's
            evidence and payoffs. An SB3 model's `VecNormalize` is applied without being listed.
        name: Fills the table's `subject` column.
        max_samples: A trial that takes this many is cut off as unfinished. The default is at
            least 200, and twice the longest trial that the optimum plays once in a billion.
        intervene: Changes a network's state at each step, after it has read the observation and
            before its policy reads it. docs/networks.md has an example.
        patience: Raise `TimeoutError` if the agent gives no action for this many seconds.
        record: Keep the agent's state at each decision, in `steps`. At most 500,000 trials.
    """
    require_any_task(task)
    if flag("record", record):
        whole("trials, with record", trials, 1, _MOST_TRIALS_RECORDED)
        if not hasattr(agent, "predict"):
            raise InputError("record needs a network, or an agent whose predict returns its state")
    if intervene is not None or (record and is_our_network(agent)):
        agent = Intervened(agent, task, intervene)
    arena = _arena(task, wrappers, max_samples)
    if patience is not None:
        arena = replace(arena, patience=Patience(real("patience", patience, 0.01, 1e6)))
    return _evaluated(agent, arena, task, trials, seed, greedy, name, record)


def evaluate_by_condition(
    agent: Any,
    cues: Cues,
    trials: int = 100_000,
    seed: int = 0,
    *,
    greedy: bool = False,
    wrappers: Wrappers = (),
    name: str = "agent",
    max_samples: int | None = None,
) -> dict[str, Evaluation]:
    """`evaluate` in each condition of `HetEvidenceCued-v0`, against that condition's optimum.

    For example, `evaluate_by_condition(model, env.unwrapped.cues)["cheap"].regret`.

    Args:
        cues: The env's `unwrapped.cues`. The agent is shown each condition's cue, as in training.
        trials: For each condition.
    """
    if not hasattr(cues, "only"):
        raise InputError(f"cues must be the unwrapped.cues of a HetEvidenceCued-v0; got {cues!r}")
    scores = {}
    for condition, task in cues.conditions.items():
        arena = replace(_arena(task, wrappers, max_samples), task=replace(cues, only=condition))
        scores[condition] = _evaluated(agent, arena, task, trials, seed, greedy, name)
    return scores


def _arena(task: AnyTask, wrappers: Wrappers, max_samples: int | None) -> Arena:
    if max_samples is None:
        max_samples = min(2 * max(100, solution_of(task).longest_trial), SAMPLE_CAP)
    cap = whole("max_samples", max_samples, (task.deadline or 0) + 1, SAMPLE_CAP)
    return Arena(task, checked_wrappers(wrappers), cap)


def _evaluated(
    agent: Any,
    arena: Arena,
    task: AnyTask,
    trials: int,
    seed: int,
    greedy: bool,
    name: str,
    record: bool = False,
) -> Evaluation:
    """`task` is the arena's, or else the one condition that it plays."""
    trials, seed = whole("trials", trials, 1, MAX_TRIALS), seed_value(seed)
    wrappers, cap = arena.wrappers, arena.cap
    batched = hasattr(agent, "predict")
    if not batched and not callable(agent):
        raise InputError(f"agent must have a predict method or be a function, got {agent!r}")

    solution_of(task)  # first, so that a task with no optimum fails before it is played
    tally, tables, steps, never_stops = Tally(), [], [], False
    check, paid, shown_otherwise = ReturnCheck(task), 0.0, False
    seeds = np.random.default_rng([seed, 2])
    size = _PILOT_TRIALS
    with seeded(agent, seed):
        while tally.trials < trials and not never_stops:
            count = -(-min(size, trials - tally.trials) // task.trials_per_episode)
            chunk_seed = int(seeds.integers(2**62))
            played = arena.patience.run(
                partial(play, agent, arena, count, chunk_seed, greedy, record)
            )
            chunk = played.trials if task is arena.task else played.trials.parts[0][1]
            regrets = trial_regrets(chunk)
            tables.append(chunk.to_table(name, first_trial=tally.trials + 1))
            if played.inside is not None:
                labels = {"trial": tables[-1]["trial"].to_numpy()}
                steps.append(step_table(chunk, labels, *played.inside))
            tally.add(chunk, regrets)
            check.add(chunk, regrets)
            paid += played.paid
            shown_otherwise |= played.shown_otherwise
            never_stops = tally.unfinished > _GIVE_UP_SHARE * tally.episodes
            size = int(_CHUNK_SAMPLES / (chunk.samples.mean() + 2))
    doubts = [check.disagreement()]
    if shown_otherwise:
        doubts.append(
            "the wrappers change what the samples show, but regret is against the plain task's "
            "optimum, which the agent may have no way to reach"
        )
    if check.count == tally.trials and abs(paid - check.earned) > 1e-5 * task.stake * check.count:
        doubts.append(
            f"the wrappers paid {paid / check.count:.4f} a trial where the task pays "
            f"{check.earned / check.count:.4f}; regret is in the task's own payoffs"
        )
    notes = [doubt for doubt in doubts if doubt]
    for note in notes:
        warn(note)
    if any(wrapper not in _KEEP_THE_TASK for wrapper in wrappers):
        notes.append(WRAPPERS_ASSUMED)
    if any(getattr(each, "uncued", False) for each in (arena.task, getattr(agent, "task", None))):
        notes.append(UNCUED_OPTIMUM)
    if tally.unfinished:
        warn(
            f"the agent {'never stops' if never_stops else 'does not always stop'}: "
            f"{tally.unfinished:,} of {tally.trials:,} trials were still sampling after {cap:,} "
            "samples, so its regret is a lower bound"
        )
    return Evaluation(
        **asdict(tally.score()),
        never_stops=never_stops,
        actions="own" if not batched else "greedy" if greedy else "sampled",
        task=task,
        seed=seed,
        trials=pd.concat(tables, ignore_index=True),
        notes=notes,
        steps=pd.concat(steps, ignore_index=True) if record else None,
    )
