"""`solve`, `train` and `evaluate`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from cyclopts import Parameter

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, one_of
from hetevidence_gym.conditions import read_toml
from hetevidence_gym.cues import ONE_HOT, UNCUED_OPTIMUM, Cues
from hetevidence_gym.experiments.cli.flags import NO_FLAGS, Design, Json, TaskFlags, pairs, parsed
from hetevidence_gym.experiments.cli.output import print_json, print_rate, print_table, reserve
from hetevidence_gym.files import write_folder
from hetevidence_gym.formats import Format
from hetevidence_gym.progress import messages, progress_bar


def solve(
    *,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    condition: str | None = None,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Find the exact optimum of one task.

    Args:
        condition: Which of the design's conditions.
        out: A new folder for solution.json, and the table that is printed.
    """
    from hetevidence_gym.experiments.core.scoring import solution_of
    from hetevidence_gym.experiments.core.spreadsheet import csv_bytes

    task = flags.one_condition(design, condition)
    if out is not None:
        reserve(out)
    optimum = solution_of(task)
    shown = _SHOWN.get(task.kind.name, _any_optimum)(optimum)
    result = {"task": task.to_dict(), "value": optimum.value} | shown.numbers
    if out is not None:
        files = {f"{name}.csv": csv_bytes(table) for name, table in shown.tables.items()}
        write_folder(out, files | {"solution.json": Format(shown.format).encode(result)})
    if as_json:
        print_json(result | shown.tables)
        return
    print(*shown.lines, sep="\n")
    for table in shown.tables.values():
        print_table(table.drop(columns="bound_log10", errors="ignore"), digits=5)


class _Shown(NamedTuple):
    format: str
    lines: list[str]
    numbers: dict[str, Any]
    tables: dict[str, Any]


def _any_optimum(optimum: Any) -> _Shown:
    return _Shown("solution", [f"value {optimum.value:.6f}"], optimum.exact_scores, {})


def _headline(value: float, exact: Any) -> str:
    return (
        f"value {value:.6f}, accuracy {exact.accuracy:.4f}, mean samples {exact.mean_samples:.3f}"
    )


def _bounds(optimum: Any) -> _Shown:
    from hetevidence_gym.experiments.analyses import optimal_bound

    task = optimum.task
    lines = [_headline(optimum.value, optimum), "", "Sample while between the bounds:"]
    if optimum.rate is not None:
        lines.insert(
            0, f"rate {optimum.rate:.7f} a second, mean seconds {optimum.mean_seconds:.3f}"
        )
    numbers = {n: getattr(optimum, n) for n in ("rate", "mean_seconds", "accuracy", "mean_samples")}
    numbers["decision_times"] = optimum.decision_times.tolist()
    bounds = optimal_bound(task, 20 if task.deadline is None else task.deadline)
    return _Shown("solution", lines, numbers, {"bounds": bounds})


def _looks(optimum: Any) -> _Shown:
    from hetevidence_gym.experiments.analyses import active_references

    exact = optimum.policy.behaviour
    lines = [_headline(optimum.value, exact)]
    for title, shares in (("samples a trial", exact.looks), ("choices", exact.choices)):
        lines.append(f"{title}: {', '.join(f'{n} {share:.3f}' for n, share in shares.items())}")
    numbers = asdict(exact) | {"states": optimum.space.count, "value": optimum.value}
    numbers["decision_times"] = exact.decision_times.tolist()
    tables = {"references": active_references(optimum.task)}
    return _Shown("active-solution", [*lines, "", "Beside simpler rules:"], numbers, tables)


def _learning(ideal: Any) -> _Shown:
    from hetevidence_gym.experiments.analyses import ideal_learning

    lines = [
        f"value {ideal.value:.6f} a trial, to within {ideal.value_error:.1g}",
        f"ignoring past trials {ideal.value_ignoring_the_past:.6f}",
        f"never sampling {ideal.value_never_sampling:.6f}\n",
    ]
    names = "value_error", "value_ignoring_the_past", "value_never_sampling"
    numbers = {name: getattr(ideal, name) for name in names}
    return _Shown("block-solution", lines, numbers, {"positions": ideal_learning(ideal.task)})


_SHOWN = {"plain": _bounds, "active": _looks, "blocks": _learning}


def _print_score(score: Mapping[str, Any]) -> None:
    error = f" ± {score['regret_se']:.5f}" if (score["regret_se"] or 0) >= 5e-6 else ""
    print(
        f"{score['actions']} actions, {score['trial_count']:,} trials: regret "
        f"{score['regret']:.5f}{error} of {score['optimal_value']:.4f}, accuracy "
        f"{score['accuracy']:.4f}, mean samples {score['mean_samples']:.3f}, timeouts "
        f"{score['timeouts']:,}, unfinished {score['unfinished']:,}"
        + " (both count as errors)"
        * bool(score["timeouts"] or score["unfinished"])
    )
    print_rate(score)


def train(
    *,
    out: Path,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    cue: str = "one-hot",
    checkpoints: int = 0,
    preset: str = "default",
    steps: int | None = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    trials: int = 100_000,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """Train a network on one task, or on all of a design's, evaluate it, and store it.

    Args:
        out: A new folder for the agent and its trials.
        cue: With a design, how the network is told the condition: one-hot, by the task's own
            numbers, as in cost,deadline, or none.
        checkpoints: Keep this many copies from along the way, each with its regret and bound.
        preset: default, or study for the published architecture and settings.
        steps: Train for this many steps, not for the preset's number of episodes.
        settings: Change one of the agent's settings, as in --set learning_rate=0.001. Repeatable.
        trials: How many trials to evaluate on.
        seed: Fixes the run.
    """
    task, _ = flags.conditions(design, or_active=True)
    reserve(out)
    from hetevidence_gym.experiments.core.results import Result
    from hetevidence_gym.experiments.training.plan import execute, make_run

    changes = {name: parsed(name, text) for name, text in pairs("--set", settings).items()}
    agent = {"preset": preset, "steps": steps, "checkpoints": checkpoints} | changes
    if design is not None and {"agent", "seeds", "trials"} & read_toml(design).keys():
        messages.print("warning: train takes only the design's tasks; give settings with --set")
    if isinstance(task, dict):
        numbers = [] if cue.lower() == "none" else cue.replace(",", " ").split()
        cues = Cues.of(task, cue if cue == ONE_HOT else numbers)
        _train_cued(cues, make_run(next(iter(task.values())), agent, seed, trials), out, as_json)
        return
    if cue != ONE_HOT:
        raise InputError("--cue needs a --design with conditions")
    run = make_run(task, agent, seed, trials)
    with progress_bar("training") as on_progress:
        write_folder(out, execute(run, on_progress))
    result = Result.open(out)
    record, far = result.record, result.is_far_from_optimum
    if far:
        messages.print("warning: this run ended far from the optimum; train for longer")
    if as_json:
        greedy = record["greedy_score"]["regret"]
        print_json(record["score"] | {"greedy_regret": greedy, "far_from_optimum": far})
        return
    _print_score(record["greedy_score"])
    _print_score(record["score"])


def _train_cued(cues: Cues, run: Any, out: Path, as_json: bool) -> None:
    from hetevidence_gym.experiments.core.runs import SweepFolder
    from hetevidence_gym.experiments.training.sweep import condition_table, run_table, shown_scores
    from hetevidence_gym.experiments.training.train import execute_cued

    if run.checkpoints:
        raise InputError("--checkpoints is for one task; with a design, use a CheckpointCallback")
    title = "One network, cued"
    if cues.uncued:
        title = "One network with no cue, against optima that know the condition"
    with progress_bar("training") as on_progress:
        write_folder(out, execute_cued(cues, run, title, on_progress))
    finished, _ = SweepFolder.open(out).survey()
    summary = condition_table(run_table([(entry.condition, each) for entry, each in finished]))
    if cues.uncued:
        messages.print(f"note: {UNCUED_OPTIMUM}")
    else:
        for name in summary["condition"][summary["far_from_optimum"] > 0]:
            messages.print(f"warning: {name} ended far from the optimum; train for longer")
    if as_json:
        print_json({"conditions": summary})
    else:
        print_table(shown_scores(summary))


def evaluate(
    agent: str,
    *,
    flags: TaskFlags = NO_FLAGS,
    design: Design = None,
    condition: str | None = None,
    trials: int = 100_000,
    greedy: bool = False,
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Score an agent against the optimum, on its own task unless flags change it.

    Args:
        agent: A folder from train, a .zip from save, or optimal, sprt, constant or fixed. On an
            active task the rules are optimal, sprt, one-step and in-turn; on blocks, optimal.
        condition: Which of the design's, or of a cued agent's. If its cue is numbers, flags may
            then change those.
        trials: How many trials to run.
        greedy: Take the likeliest action instead of sampling one.
        seed: Fixes the run.
        out: A new folder for the trial table and the score, which report can open.
    """
    if out is not None:
        reserve(out)
    from hetevidence_gym import normative
    from hetevidence_gym.experiments.core.evaluate import evaluate as run_evaluation
    from hetevidence_gym.experiments.core.results import result_files

    references: dict[str, Callable[..., Any]] = {
        "optimal": lambda task: normative.solve(task).policy,
        "sprt": lambda task: (
            normative.Msprt(task) if isinstance(task, ActiveTask) else normative.Sprt(task)
        ),
        "constant": normative.best_constant_bound,
        "fixed": normative.best_fixed_samples,
        "one-step": normative.OneStepValue,
        "in-turn": normative.InTurn,
    }
    decider: Any
    if agent in references and not Path(agent).exists():
        task, name, stored = flags.one_condition(design, condition), agent, {}
        decider = references[agent](task)
    else:
        from hetevidence_gym.agents import load_agent

        decider = load_agent(agent)
        if decider.cues is not None:
            if design is not None:
                raise InputError("a cued agent has its own conditions, so leave out --design")
            name = one_of("--condition", condition, decider.cues.conditions)
            wanted = flags.changed(decider.cues.conditions[name])
            by_name = not decider.cues.numbers or wanted == decider.cues.conditions[name]
            if decider.cues.uncued:
                messages.print(f"note: {UNCUED_OPTIMUM}")
            decider, condition = decider.for_condition(name if by_name else wanted), None
        if decider.task is None:
            raise InputError(f"the agent in {agent} was not trained on HetEvidence-v0")
        if design is not None:
            task = flags.one_condition(design, condition)
        elif condition is not None:
            raise InputError("--condition is for an agent from train --design, or with a --design")
        else:
            task = flags.task(decider.task)
        name, stored = "network", decider.stored().files()
    result = run_evaluation(decider, task, trials, seed, greedy=greedy, name=name)
    if out is not None:
        content = {"name": name, "score": result.summary()}
        write_folder(out, result_files(task, result.trials, content, stored))
    if as_json:
        print_json(result.summary())
    else:
        _print_score(result.summary())
