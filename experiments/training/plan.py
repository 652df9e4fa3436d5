"""From a sweep's TOML file to its runs. All is checked before any work, and without torch."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from hetevidence_gym.agents.settings import (
    EARLIER_DEFAULTS,
    MAX_BUDGET,
    Settings,
    preset_for,
    settings_from,
)
from hetevidence_gym.checks import InputError, known_keys, seed_value, whole
from hetevidence_gym.conditions import listed_conditions, read_toml, require_one_kind, toml_table
from hetevidence_gym.describing import value_text
from hetevidence_gym.experiments.core.evaluate import MAX_TRIALS
from hetevidence_gym.experiments.core.processes import OnProgress, ignore_progress
from hetevidence_gym.experiments.core.runs import MAX_RUNS, Entry, stored_runs
from hetevidence_gym.files import Files
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.protocol import AnyTask, task_from
from hetevidence_gym.task import Task

MAX_CHECKPOINTS = 100
# How many fields each had in the first release. A later one counts only if it differs from what
# that release did: its default, unless its metadata gives another value as `first_release`.
_FIRST_RELEASE_FIELDS = {"task": 10, "settings": 21}
SHIPPED = {path.stem: path for path in Path(__file__).parent.glob("sweeps/*.toml")}
_GROUPS = ("task", "agent")


@dataclass(frozen=True)
class Run:
    """All that a result depends on."""

    task: AnyTask
    preset: str
    settings: Settings
    steps: int | None  # replaces settings.episodes as the length of training
    seed: int
    trials: int
    checkpoints: int = 0
    release: str | None = None  # that began its sweep, if an earlier one did

    def to_dict(self) -> dict[str, Any]:
        described = asdict(self) | {"task": self.task.to_dict()}
        del described["release"]
        return described

    @property
    def key(self) -> str:
        """Names the run in a sweep folder. A field added to `Task` or `Settings` leaves it be."""
        whole = self.to_dict()
        if not self.checkpoints:
            del whole["checkpoints"]
        for part, first_fields in _FIRST_RELEASE_FIELDS.items():
            described = getattr(self, part)
            for added in fields(described)[first_fields:]:
                if getattr(described, added.name) == added.metadata.get(
                    "first_release", added.default
                ):
                    del whole[part][added.name]
        if self.release == "0.3.0" and self.preset != "study":
            whole["settings"]["sharpening"] = 8.0  # a setting that it had, and hashed
        return fingerprint(whole)


def execute(run: Run, on_progress: OnProgress = ignore_progress) -> Files:
    from hetevidence_gym.experiments.training.train import trained_files

    return trained_files(run, on_progress)


@dataclass(frozen=True)
class Plan:
    title: str
    runs: list[tuple[str, Run]]  # each with the name of its condition
    note: str | None = None

    @property
    def entries(self) -> dict[Entry, Run]:
        return {Entry(condition, run.seed, run.key): run for condition, run in self.runs}


def read_description(path: Path) -> dict[str, Any]:
    """`path` may also be the name of a sweep that ships with the package."""
    if not path.is_file():
        if str(path) not in SHIPPED:
            raise InputError(f"{path} is not a file, nor one of {', '.join(sorted(SHIPPED))}")
        path = SHIPPED[str(path)]
    return {"title": path.stem} | read_toml(path)


def make_run(
    task: AnyTask, agent: Mapping[str, Any], seed: int, trials: int, release: str | None = None
) -> Run:
    """`agent` holds fields of `Settings`, and may hold `preset`, `steps` and `checkpoints`."""
    changes = dict(agent)
    preset, steps = preset_for(changes.pop("preset", "default"), task), changes.pop("steps", None)
    checkpoints = whole("checkpoints", changes.pop("checkpoints", 0), 0, MAX_CHECKPOINTS)
    if steps is not None and "episodes" in changes:
        raise InputError("give steps or episodes, not both")
    if checkpoints and task.kind is not Task.kind:
        raise InputError(
            "checkpoints record one bound, which only a plain Task has; use a CheckpointCallback"
        )
    task.kind.part("solver").require_solvable(task)
    return Run(
        task,
        preset,
        settings_from(preset, changes, release),
        None if steps is None else whole("steps", steps, 1, MAX_BUDGET),
        seed_value(seed),
        whole("trials", trials, 1, MAX_TRIALS),
        checkpoints,
        release,
    )


def plan_for(description: Mapping[str, Any], out: Path) -> Plan:
    """With today's defaults, unless the runs in `out` were made with an earlier release's."""
    plan, stored = make_plan(description), stored_runs(out)

    def matches(candidate: Plan) -> int:
        return len(stored & {entry.folder_name for entry in candidate.entries})

    if matches(plan) == len(stored):
        return plan
    earlier = max((make_plan(description, release) for release in EARLIER_DEFAULTS), key=matches)
    if matches(earlier) <= matches(plan):
        return plan
    kept = {
        f"{name} {value_text(value)}"
        for (_, then), (_, now) in zip(earlier.runs, plan.runs, strict=True)
        for name, value in asdict(then.settings).items()
        if value != getattr(now.settings, name)
    }
    note = (
        f"{out} was begun with an earlier release's defaults ({', '.join(sorted(kept))}), so all "
        "its runs keep them. Choose a new folder for today's"
    )
    if not kept:
        note = (
            f"{out} was begun with 0.3.0, which sharpened a policy after training. New runs are "
            "not sharpened, so compare only their greedy regrets with those of the finished ones"
        )
    return replace(earlier, note=note)


def make_plan(description: Mapping[str, Any], release: str | None = None) -> Plan:
    known_keys(
        "sweep key",
        description,
        (
            "title",
            "seeds",
            "trials",
            "grid",
            "conditions",
            "effects",
            "priors",
            "experiment",
            *_GROUPS,
        ),
    )
    seeds = description.get("seeds", 1)
    if not isinstance(seeds, list):
        seeds = range(whole("seeds", seeds, 1, MAX_RUNS))
    seeds = [seed_value(seed) for seed in seeds]
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError("seeds must be a count, or a list of different seeds")
    conditions = listed_conditions(description)
    grid = toml_table(description, "grid")
    known_keys("table under [grid]", grid, _GROUPS)
    axes = {
        (group, key): values for group in _GROUPS for key, values in toml_table(grid, group).items()
    }
    for (group, key), values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid.{group}.{key} must be a list of at least one value")
        if any(key in toml_table(place, group) for place in (description, *conditions)):
            raise InputError(f"{group}.{key} is set both in the grid and outside it")
    count = len(seeds) * len(conditions) * math.prod(map(len, axes.values()))
    if count > MAX_RUNS:
        raise InputError(f"the sweep has {count:,} runs; the limit is {MAX_RUNS:,}")

    runs = []
    for condition, point in itertools.product(conditions, itertools.product(*axes.values())):
        known_keys("key of a condition", condition, ("name", *_GROUPS))
        own = {group: dict(toml_table(condition, group)) for group in _GROUPS}
        labels = (
            [str(condition["name"])] if "name" in condition else _labels(own["task"] | own["agent"])
        )
        for (group, key), value in zip(axes, point, strict=True):
            own[group][key] = None if value == "none" else value
            labels += _labels({key: value})
        name = ", ".join(labels) or "network"
        task, agent = (toml_table(description, group) | own[group] for group in _GROUPS)
        try:
            trials = description.get("trials", 100_000)
            checked = task_from(task)
            runs += [(name, make_run(checked, agent, seed, trials, release)) for seed in seeds]
        except InputError as error:
            raise InputError(f"{error} (in the condition {name!r})" if labels else error) from None
    require_one_kind([run.task for _, run in runs])
    name, times = Counter(name for name, _ in runs).most_common(1)[0]
    if times > len(seeds):
        raise InputError(f"the condition {name!r} occurs twice; give each its own name or values")
    return Plan(str(description.get("title", "Sweep")), runs)


def on_other_tasks(description: Mapping[str, Any], tasks: Mapping[str, AnyTask]) -> dict[str, Any]:
    """The same networks, once for each of `tasks`. Each is called "NETWORK in TASK"."""
    networks = listed_conditions(description)
    if "grid" in description or any("task" in each or "name" not in each for each in networks):
        raise InputError(
            "to be trained on your task, a sweep needs [[conditions]] that each have a name and no "
            "task of their own, and no [grid]"
        )
    conditions = [
        network | {"name": f"{network['name']} in {name}", "task": task.stated()}
        for network in networks
        for name, task in tasks.items()
    ]
    return {**description, "task": {}, "conditions": conditions}


def _labels(arguments: Mapping[str, Any]) -> list[str]:
    return [
        f"no {key}" if value in (None, "none") else f"{key} {value}"
        for key, value in arguments.items()
    ]
