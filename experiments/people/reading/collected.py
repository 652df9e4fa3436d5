"""Reading what participants did in the browser. docs/formats.md describes the files."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.experiments.core.dataset import as_any_dataset
from hetevidence_gym.experiments.core.trials import BLANK
from hetevidence_gym.experiments.people.reading.records import Experiment, printable, records_in
from hetevidence_gym.formats import Record
from hetevidence_gym.task import Task

FINISHED, WITH_GAPS, UNFINISHED = "finished", "finished, with gaps", "unfinished"
BETWEEN, DECLINED, FAILED = "between sessions", "declined", "failed the check"
_OF_PEOPLE = [
    "participant",
    "slot",
    "status",
    "check_attempts",
    "trials",
    "points",
    "bonus",
    "gaps",
]
_MARKS = ("ran_out", "restarted", "lost_focus")
_UNSEEN = "unseen_sample"
OWN_COLUMNS = (
    *_OF_PEOPLE,
    *_MARKS,
    "sessions",
    "left",
    "seconds",
    "longest_delay",
    "forced_choice",
    "boxes",
    _UNSEEN,
)
_LONGEST_SECONDS, _MOST_LINK_PARAMETERS = 86_400, 30
_ROUNDING_SECONDS = 0.0005
Steps = dict[str, Record]


@dataclass(frozen=True)
class Collected:
    tasks: dict[str, Task]
    trials: pd.DataFrame  # without practice
    participants: pd.DataFrame
    notes: list[str]
    answers: pd.DataFrame  # `subject`, and a column a question; no rows if there are no questions


def step_name(step: str, session: int) -> str:
    return step if session == 1 else f"{step}-{session}"


def _steps_by_person(records: list[Record], notes: list[str]) -> dict[str, Steps]:
    """Of a code's several runs at one session, that which got furthest."""
    runs: dict[tuple[str, int], dict[tuple[int, str], Steps]] = defaultdict(
        lambda: defaultdict(dict)
    )
    twice, unused = Counter[str](), Counter[str]()
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    for record in records:
        code = printable(record["participant"])
        name = f"no code, slot {record['slot']}" if code in ("", "<NA>") else code
        (own_spellings := spellings[name.casefold()])[name] = None
        name = next(iter(own_spellings))
        steps = runs[name, record["session"]][record["slot"], record["run"]]
        if steps.setdefault(record["step"], record) != record:
            twice[name] += record["step"].startswith("trial")
    people: dict[str, Steps] = defaultdict(dict)
    for (name, session), own in sorted(runs.items(), key=lambda item: item[0][1]):
        ranked = sorted(
            own.values(),
            key=lambda steps: (
                step_name("finished", session) in steps,
                _trial_count(steps),
                "consent" in steps,
            ),
            reverse=True,
        )
        people[name] = ranked[0] | people[name]
        unused[name] += sum(map(_trial_count, ranked[1:]))
    notes += [
        f"the codes {' and '.join(map(repr, each))} are taken as one person's"
        for each in spellings.values()
        if len(each) > 1
    ]
    if twice := +twice:
        notes.append(
            "some trials were done twice, as in two windows, and the first is used: "
            f"{_listed(twice)}"
        )
    if unused := +unused:
        notes.append(
            "some codes began a session more than once. The run that got furthest is used, and "
            f"the others are left out: {_listed(unused)}. If they were other people, change their "
            "code in data/"
        )
    return people


def _trial_count(steps: Steps) -> int:
    return sum(step.startswith("trial") for step in steps)


def _number(value: Any, low: float, high: float) -> float:
    """NaN unless it is within these limits."""
    return float(value) if type(value) in (int, float) and low <= value <= high else np.nan


def _last_sample_was_unseen(record: Record) -> bool:
    """A page built before 0.4 counted a paced sample during the blink before its onset."""
    onsets = record.get("onsets")
    if not record["samples"] or record["response"] is None or not isinstance(onsets, list):
        return False
    if len(onsets) < record["samples"] and not record.get("restarted"):
        return True  # the choice came before it was even drawn
    last, rt = (
        _number(each, 0, _LONGEST_SECONDS) for each in (max(onsets, default=0), record.get("rt"))
    )
    return last > rt + _ROUNDING_SECONDS


def _looks(record: Record, count: int) -> list[int]:
    looks = record["looks"]
    if len(looks) != record["samples"] or not all(type(x) is int and 0 <= x < count for x in looks):
        raise ValueError("its looks are not at this task's sources")
    return list(looks)


def _with_sources(record: Record, planned: pd.Series, task: ActiveTask) -> dict[str, Any]:
    names = [task.actions.sources[each] for each in _looks(record, len(task.sources))]
    sources, left = planned["sources"].split(), defaultdict(list)
    for source, stimulus in zip(sources, planned["stimuli"].split(), strict=True):
        left[source].append(int(stimulus))
    stimuli = [left[name].pop(0) for name in names if left[name]]
    is_allowed = len(stimuli) == len(names) <= task.deadline
    if not is_allowed or record["shown"] != stimuli or names[: task.given] != sources[: task.given]:
        raise ValueError("its stimuli are not those that were planned")
    return {
        "target": planned["target"],
        "sources": " ".join(names),
        "stimuli": " ".join(map(str, stimuli)),
        "samples": len(names),
        "choice": dict(enumerate(task.actions.choices))[record["response"]],
    }


def _with_two_sides(record: Record, planned: pd.Series, experiment: Experiment) -> dict[str, Any]:
    """The page records sides of the screen and what it showed. This gives A and B, by the plan."""
    samples, protocol = record["samples"], experiment.record["protocol"]
    stimuli = [None if word == BLANK else float(word) for word in planned["stimuli"].split()]
    if (
        type(samples) is not int
        or not 0 <= samples <= len(stimuli)
        or record["shown"] != stimuli[:samples]
    ):
        raise ValueError("its stimuli are not those that were planned")
    task = experiment.record["tasks"][planned["condition"]]
    if samples < task["min_samples"]:
        raise ValueError("it has fewer samples than the task allows")
    pace = task["timing"]["sample"] if task["timing"] else protocol["sample_seconds"]
    if unseen := bool(pace) and _last_sample_was_unseen(record):
        samples = max(samples - 1, task["min_samples"])
    left = planned["left"]
    own = {
        "target": planned["targets"][min(samples, len(planned["targets"]) - 1)],
        "stimuli": planned["stimuli"],
        "samples": samples,
        "choice": {"left": left, "right": "AB".replace(left, ""), None: ""}[record["response"]],
        _UNSEEN: unseen,
    }
    if protocol.get("boxes"):
        own["boxes"] = " ".join(str(each + 1) for each in _looks(record, len(stimuli)))
    return own


def _trial(record: Record, plan: pd.DataFrame, experiment: Experiment) -> dict[str, Any]:
    if type(record["trial"]) is not int or record["step"] != f"trial-{record['trial']}":
        raise ValueError("its number is not that of its step")
    planned = plan.loc[record["slot"], record["trial"]]
    if isinstance(task := experiment.tasks[planned["condition"]], ActiveTask):
        own = _with_sources(record, planned, task)
    else:
        own = _with_two_sides(record, planned, experiment)
    unseen = own.pop(_UNSEEN, False)
    delays = record.get("delays") if isinstance(record.get("delays"), list) else []
    return {
        "trial": record["trial"],
        **own,
        **{name: planned[name] for name in ("condition", "session", "block")},
        "slot": record["slot"],
        "left": planned["left"],
        "rt": _number(record.get("rt"), 0, _LONGEST_SECONDS),
        "points": _number(record.get("points"), -1e20, 1e20),
        "seconds": _number(record.get("seconds"), 0, _LONGEST_SECONDS),
        "confidence": _number(record.get("confidence"), 1, 4),
        **{name: bool(record.get(name)) for name in _MARKS},
        _UNSEEN: unseen,
        "longest_delay": np.max(
            [_number(each, 0, _LONGEST_SECONDS) for each in delays or ()], initial=0.0
        ),
        **({"group": printable(str(record["group"]))} if record.get("group") else {}),
    }


def read_collected(folder: Path, pilot: bool = False) -> Collected:
    experiment = Experiment.open(folder)
    (records, notes), plan = records_in(experiment, pilot), experiment.planned()
    by_person, protocol, rows = _steps_by_person(records, notes), experiment.record["protocol"], []
    for name, steps in by_person.items():
        for step in (step for step in steps if step.startswith("trial")):
            try:
                rows.append({"subject": name} | _trial(steps[step], plan, experiment))
            except (KeyError, TypeError, ValueError) as error:
                notes.append(
                    f"{printable(step)} of {name!r} is left out, since it is damaged: {error!r}"
                )
    played = pd.DataFrame(
        rows, columns=None if rows else ["subject", "trial", "session", "block", "points"]
    )
    if practice := int((played["block"] == 0).sum()):
        notes.append(f"{practice:,} practice trials are left out")
    table = played[played["block"] > 0].sort_values(["subject", "trial"], ignore_index=True)
    if len(table):
        table = _scored(table, experiment.tasks, protocol["points"], notes)
        if absurd := int(table["rt"].isna().sum()):
            notes.append(
                f"{absurd:,} trials have an rt that cannot be right, and are kept without one"
            )
        if "group" in table:  # the link of a later visit may have lacked it
            table["group"] = table["group"].fillna(
                table.groupby("subject")["group"].transform("first")
            )

    own_trials = dict(list(table.groupby("subject")))
    people = pd.DataFrame(
        [
            _person(name, steps, own_trials.get(name, table[:0]), plan, experiment)
            for name, steps in by_person.items()
        ],
        columns=[*_OF_PEOPLE, "sessions"],
    ).astype({"check_attempts": "Int64"})
    answers = pd.DataFrame([_answers(steps, protocol["questions"]) for steps in by_person.values()])
    links = pd.DataFrame([_link(steps) for steps in by_person.values()])
    notes += _about_people(people)
    if protocol["sessions"] == 1:
        table, people = table.drop(columns="session"), people.drop(columns="sessions")
    took_part = answers.assign(subject=people["participant"])[people["trials"] > 0]
    people = people.join(answers).join(links.iloc[:, :_MOST_LINK_PARAMETERS])
    people = people.sort_values(["slot", "participant"], ignore_index=True)
    return Collected(
        experiment.tasks,
        table,
        people,
        notes,
        took_part if protocol["questions"] else took_part[:0],
    )


def _listed(trials: Mapping[str, int]) -> str:
    return ", ".join(f"{name!r} ({count} trials)" for name, count in trials.items())


def _scored(
    table: pd.DataFrame, tasks: Mapping[str, Task], points: float, notes: list[str]
) -> pd.DataFrame:
    """Points come from the Task, whatever the page said."""
    earned = as_any_dataset(table, tasks).gathered(lambda trials: trials.returns) * points
    unlike = ~np.isclose(table["points"], earned, atol=1e-6 * points) & ~table[_UNSEEN]
    if unlike.any():
        notes.append(
            f"the page's points differ from the task's in {unlike.sum()} trials; the task's are "
            "used"
        )
    flags = {
        "restarted": "were begun again after a reload, so some samples had been seen before",
        _UNSEEN: "were answered before their last sample appeared. That sample is not counted or "
        "charged, unless min_samples needs it",
        "lost_focus": "had the window lose focus",
        "ran_out": "ran out of samples. They count as cut off; see forced_choice for the side",
    }
    notes += [
        f"{n:,} trials {what} (column {name})"
        for name, what in flags.items()
        if (n := table[name].sum())
    ]
    if table["ran_out"].any():
        table["forced_choice"] = table["choice"].where(table["ran_out"], "")
        table["choice"] = table["choice"].mask(table["ran_out"], "")
    return table.assign(points=earned).drop(columns=[] if table[_UNSEEN].any() else [_UNSEEN])


def _gaps(steps: Steps, own: pd.DataFrame, planned: pd.DataFrame, tasks: Mapping[str, Any]) -> int:
    """Planned trials that the participant got past, and that are not there."""
    planned = planned[planned["block"] > 0]
    last_of_block = planned["block"].map(own.groupby("block")["trial"].max()).fillna(0)
    is_timed = planned["condition"].map(lambda name: tasks[name].get("timing") is not None)
    is_over = planned["session"].map(lambda session: step_name("finished", session) in steps)
    is_past = is_over | (planned.index < np.max(own["trial"].to_numpy(), initial=0))
    due = np.where(is_timed, planned.index < last_of_block, is_past)
    return int((due & ~planned.index.isin(own["trial"])).sum())


def _person(
    name: str, steps: Steps, own: pd.DataFrame, plan: pd.DataFrame, experiment: Experiment
) -> list[Any]:
    protocol, slot = experiment.record["protocol"], max(each["slot"] for each in steps.values())
    done = sum(step_name("finished", n + 1) in steps for n in range(protocol["sessions"]))
    gaps = _gaps(steps, own, plan.loc[slot], experiment.record["tasks"]) if slot else 0
    status = UNFINISHED
    if done == protocol["sessions"]:
        status = WITH_GAPS if gaps else FINISHED
    elif done and own["session"].nunique() == done:
        status = BETWEEN
    elif "failed" in steps:
        status = FAILED
    elif "consent" not in steps and any(step.startswith("declined") for step in steps):
        status = DECLINED
    attempts = _number(steps.get("check", steps.get("failed", {})).get("attempts"), 0, 1e6) // 1
    points = float(own["points"].sum())
    bonus = round(max(points, 0) * protocol["bonus_per_point"], 2)
    return [name, slot, status, attempts, len(own), points, bonus, gaps, done]


def _answers(steps: Steps, questions: list[dict[str, Any]]) -> dict[str, Any]:
    """A scale's answer counts from 1. One that the question did not allow is left empty."""
    given: dict[str, Any] = {}
    for record in steps.values():
        given |= record["answers"] if isinstance(record.get("answers"), dict) else {}
    found = {}
    for question in questions:
        answer, options = given.get(question["name"]), question.get("options", [])
        if question["kind"] == "text":
            answer = printable(answer) if isinstance(answer, str) else ""
        elif question["kind"] == "number":
            answer = _number(answer, question["low"], question["high"])
        elif question["kind"] == "scale":
            answer = _number(answer, 1, len(options))
        else:
            position = _number(answer, 1, len(options))
            answer = options[int(position) - 1] if position > 0 else ""
        found[question["name"]] = answer
    return found


def _link(steps: Steps) -> dict[str, str]:
    """Its parameters, from the first visit that had each."""
    found: dict[str, str] = {}
    for link in (each["link"] for each in steps.values() if isinstance(each.get("link"), dict)):
        own = list(link.items())[:_MOST_LINK_PARAMETERS]
        found = {f"link_{printable(name)}": printable(str(value)) for name, value in own} | found
    return found


def _about_people(people: pd.DataFrame) -> list[str]:
    notes, by_name = [], people.set_index("participant")
    if len(left := by_name["trials"][by_name["status"].isin([UNFINISHED, BETWEEN])]):
        notes.append(
            f"{len(left)} participants did not finish; their trials are used: "
            f"{_listed(left.to_dict())}"
        )
    if len(gaps := by_name["gaps"][by_name["gaps"] > 0]):
        notes.append(
            f"some trials are missing between those that were saved: {_listed(gaps.to_dict())}"
        )
    if people["slot"][people["trials"] > 0].duplicated().any():
        notes.append("some participants shared a slot, so the counterbalancing is uneven")
    return notes


def _holders(people: pd.DataFrame) -> pd.DataFrame:
    return people[(people["status"] != FAILED) & (people["slot"] > 0)]


def progress_in_words(people: pd.DataFrame, experiment: Experiment) -> str:
    counts = ", ".join(
        f"{count} {status}" for status, count in people["status"].value_counts().items()
    )
    free = experiment.slots - _holders(people)["slot"].nunique()
    advice = "" if free else " hetevidence experiment add gives more."
    return (
        f"{counts or 'Nobody has taken part yet'}. {free} of {experiment.slots} slots are "
        f"free.{advice}"
    )


def balance(people: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    """A row for each side and order of conditions."""
    slots = pd.DataFrame(experiment.record["slots"]).set_index("slot")
    started = _holders(people[people["status"] != DECLINED])
    finished = started[started["status"].isin([FINISHED, WITH_GAPS])]
    counts = {
        "planned": 1,
        "started": started["slot"].value_counts().reindex(slots.index, fill_value=0),
        "finished": finished["slot"].value_counts().reindex(slots.index, fill_value=0),
    }
    table = slots.assign(order=slots["order"].str.join(", "), **counts)
    return table.groupby(["left", "order"])[list(counts)].sum().reset_index()
