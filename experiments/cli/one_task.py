"""`solve`, `train` and `evaluate`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError, one_of
from hetevidence_gym.conditions import read_toml
from hetevidence_gym.cues import ONE_HOT, UNCUED_OPTIMUM, Cues
from hetevidence_gym.experiments.cli.flags import NO_FLAGS, Design, Json, TaskFlags, pairs, parsed
from hetevidence_gym.experiments.cli.output import print_json, print_rate, print_table, reserve
from hetevidence_gym.files import write_folder
from hetevidence_gym.formats import Format
from hetevidence_gym.progress import messages, progress_bar
from hetevidence_gym.task import Task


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
    from hetevidence_gym.experiments import analyses
    from hetevidence_gym.experiments.evaluation.scoring import solution_of
    from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes

    task = flags.one_condition(design, condition)
    if out is not None:
        reserve(out)
    if isinstance(task, ActiveTask):
        _solve_active(task, out, as_json)
        return
    if isinstance(task, BlockTask):
        _solve_blocks(task, out, as_json)
        return
    solution = solution_of(task)
    bounds = analyses.optimal_bound(task, 20 if task.deadline is None else task.deadline)
    result = {
        "task": task.to_dict(),
        "value": solution.value,
        "rate": solution.rate,
        "mean_seconds": solution.mean_seconds,
        "accuracy": solution.accuracy,
        "mean_samples": solution.mean_samples,
        "decision_times": solution.decision_times.tolist(),
    }
    if out is not None:
        record = Format("solution").encode(result)
        write_folder(out, {"solution.json": record, "bounds.csv": csv_bytes(bounds)})
    if as_json:
        print_json(result | {"bounds": bounds})
        return
    if solution.rate is not None:
        print(f"rate {solution.rate:.7f} a second, mean seconds {solution.mean_seconds:.3f}")
    print(f"value {solution.value:.6f}, accuracy {solution.accuracy:.4f}, ", end="")
    print(f"mean samples {solution.mean_samples:.3f}\n\nSample while between the bounds:")
    print_table(bounds.drop(columns="bound_log10"))


def _solve_active(task: ActiveTask, out: Path | None, as_json: bool) -> None:
    from hetevidence_gym.experiments.analyses import active_references
    from hetevidence_gym.experiments.evaluation.scoring import solution_of
    from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes

    optimum = solution_of(task)
    exact, references = optimum.policy.behaviour, active_references(task)
    result = {"task": task.to_dict(), "states": optimum.space.count} | asdict(exact)
    result |= {"value": optimum.value, "decision_times": exact.decision_times.tolist()}
    if out is not None:
        record = Format("active-solution").encode(result)
        write_folder(out, {"solution.json": record, "references.csv": csv_bytes(references)})
    if as_json:
        print_json(result | {"references": references})
        return
    print(f"value {optimum.value:.6f}, accuracy {exact.accuracy:.4f}, ", end="")
    print(f"mean samples {exact.mean_samples:.3f}")
    for title, shares in (("samples a trial", exact.looks), ("choices", exact.choices)):
        print(f"{title}: {', '.join(f'{name} {share:.3f}' for name, share in shares.items())}")
    print("\nBeside simpler rules:")
    print_table(references, digits=5)


def _solve_blocks(task: BlockTask, out: Path | None, as_json: bool) -> None:
    from hetevidence_gym.experiments.analyses import ideal_learning
    from hetevidence_gym.experiments.evaluation.scoring import solution_of
    from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes

    ideal, by_position = solution_of(task), ideal_learning(task)
    names = ("value", "value_error", "value_ignoring_the_past", "value_never_sampling")
    result = {"task": task.to_dict()} | {name: getattr(ideal, name) for name in names}
    if out is not None:
        record = Format("block-solution").encode(result)
        write_folder(out, {"solution.json": record, "positions.csv": csv_bytes(by_position)})
    if as_json:
        print_json(result | {"positions": by_position})
        return
    print(f"value {ideal.value:.6f} a trial, to within {ideal.value_error:.1g}")
    print(f"ignoring past trials {ideal.value_ignoring_the_past:.6f}")
    print(f"never sampling {ideal.value_never_sampling:.6f}\n")
    print_table(by_position, digits=5)


def _print_score(score: Mapping[str, Any]) -> None:
    error = "" if score["regret_se"] is None else f" ± {score['regret_se']:.5f}"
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
    if isinstance(task, dict) and not isinstance(next(iter(task.values())), Task):
        raise InputError(
            "one network cannot be cued among active tasks or blocks; sweep trains one for each "
            "condition"
        )
    reserve(out)
    from hetevidence_gym.experiments.evaluation.results import Result
    from hetevidence_gym.experiments.sweeps.plan import make_run
    from hetevidence_gym.experiments.sweeps.run import execute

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
    from hetevidence_gym.experiments.sweeps.cued import execute_cued
    from hetevidence_gym.experiments.sweeps.folder import SweepFolder
    from hetevidence_gym.experiments.sweeps.summary import condition_table, run_table, shown_scores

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
    from hetevidence_gym.experiments.evaluation.evaluate import evaluate as run_evaluation
    from hetevidence_gym.experiments.evaluation.results import result_files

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
