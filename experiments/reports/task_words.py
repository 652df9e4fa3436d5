"""A task as a reader would be told it, in whole sentences."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.describing import in_words, value_text
from hetevidence_gym.task import Task

NOUNS = {
    "evidence": "the kind of evidence",
    "cost": "the cost of a sample",
    "urgency": "how that cost grows",
    "reward": "the reward",
    "penalty": "the penalty",
    "deadline": "the deadline",
    "at_deadline": "what the deadline does",
    "min_samples": "the fewest samples",
    "prior_b": "the chance that B is right",
    "strength": "the strength of the evidence",
    "difficulty": "the difficulty",
    "hazard": "how often the answer switches",
    "timing": "the timing",
}


def _in_turn(value: Any) -> str:
    if not isinstance(value, tuple) or len(value) == 1:
        return value_text(value).strip("[]")
    return f"{value_text(value[:-1]).strip('[]')} in turn, and then {value[-1]:g}"


def _by_side(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{value['a']:g} for A and {value['b']:g} for B"
    if isinstance(value, tuple):
        return f"{value[0]:g} at first, falling to {value[-1]:g} after {len(value) - 1} samples"
    return f"{value:g}"


def _evidence(task: Task) -> str:
    source = task.source
    if source.picture == "tokens":
        return f"Each sample is one of {task.deadline} tokens, which jumps to A or to B."
    if source.stimulus_count is None:
        return "Each sample is a noisy number, which tends to be higher if B is right."
    return f"Each sample is one of {source.stimulus_count} stimuli."


def _penalty(task: Task) -> str:
    if task.penalty == 0:
        return "A wrong one pays nothing."
    if isinstance(task.penalty, float) and task.penalty < 0:
        return f"A wrong one pays {-task.penalty:g}."
    return f"A wrong one loses {_by_side(task.penalty)}."


def _at_deadline(task: Task) -> str:
    if task.deadline is None:
        return ""
    if task.at_deadline == "timeout":
        return "Asking for a sample past the deadline ends the trial as an error."
    return "A sample past the deadline is paid for, and shows nothing."


def _timing(task: Task) -> str:
    if (timing := task.timing) is None:
        return ""
    parts = [
        f"A sample takes {timing['sample']:g} s",
        f"{timing['between']:g} s pass between trials",
    ]
    if timing["after_error"]:
        parts.append(f"an error adds {timing['after_error']:g} s")
    if timing["per_unseen"]:
        parts.append(f"each sample left unseen adds {timing['per_unseen']:g} s")
    return f"{in_words(parts)}. The aim is the most reward a second."


def _if_any(name: str, text: str) -> Callable[[Task], str]:
    """For an argument that plays no part at its default."""

    def say(task: Task) -> str:
        value = getattr(task, name)
        return "" if value == getattr(Task, name) else text.format(_in_turn(value))

    return say


def _difficulty(task: Task) -> str:
    if task.difficulty is None:
        return ""
    scales = " or ".join(f"{each:g}" for each in task.difficulty)
    return f"In each trial the evidence is scaled by {scales}, and the player is not told which."


def _deadline(task: Task) -> str:
    if task.deadline is None:
        return "There is no deadline."
    return f"The deadline is {task.deadline} samples."


_SENTENCES: dict[str, Callable[[Task], str]] = {
    "evidence": _evidence,
    "cost": lambda task: f"A sample costs {_in_turn(task.cost)}.",
    "urgency": _if_any("urgency", "Each sample costs {} more than the one before."),
    "reward": lambda task: f"A right answer pays {_by_side(task.reward)}.",
    "penalty": _penalty,
    "deadline": _deadline,
    "at_deadline": _at_deadline,
    "min_samples": _if_any("min_samples", "No answer counts before sample {}."),
    "prior_b": _if_any("prior_b", "B is right with a chance of {}."),
    "strength": _if_any("strength", "The strength of the samples is {}."),
    "difficulty": _difficulty,
    "hazard": _if_any("hazard", "Between samples, the right answer switches with a chance of {}."),
    "timing": _timing,
}


def active_task_sentences(task: ActiveTask) -> str:
    def cost(source: Any) -> str:
        by_step = " by step" * isinstance(source["cost"], tuple)
        name = f" from {source['name']}" * (len(task.sources) > 1)
        uses = f" (used at most {source['uses']} in a trial)" if "uses" in source else ""
        return f"{value_text(source['cost'])}{by_step}{name}{uses}"

    costs = in_words([cost(each) for each in task.sources])
    given = f" The experimenter chooses the first {task.given}." * bool(task.given)
    prior = "They were assumed to be equally likely."
    if task.prior is not None:
        prior = "The table at the end gives their chances."
    return (
        f"Each trial has one of {len(task.pay)} hidden states. {prior} The choices are "
        f"{in_words(list(task.actions.choices))}, and pay from {task.pay.min():g} to "
        f"{task.pay.max():g}, depending on that state. A sample costs {costs}. The deadline is "
        f"{task.deadline} samples.{given}"
    )


def block_task_sentences(task: BlockTask) -> str:
    priors = " or ".join(f"{each:g}" for each in task.priors)
    change = f"changes between trials with a chance of {task.switch:g}"
    if task.switch == 0:
        change = "stays the same through the block"
    return (
        f"A block has {task.trials} trials. B is right with a hidden chance of {priors}, which "
        f"{change}. {task_sentences(task.trial)}"
    )


def task_sentences(
    task: Task, assumed: Collection[str] | None = None, omit: Collection[str] = ()
) -> str:
    """What is `assumed` is named at the end; by default, that is what the task was not given."""
    said = {
        name: text for name, say in _SENTENCES.items() if name not in omit and (text := say(task))
    }
    assumed = task.assumed if assumed is None else assumed
    sentences = list(said.values())
    if defaults := [NOUNS[name] for name in said if name in assumed]:
        sentences.append(f"Defaults were assumed for {in_words(defaults)}.")
    return " ".join(sentences)
