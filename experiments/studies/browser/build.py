"""Writing the site. The page gets look-ups made from each Task, and works nothing out itself."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, seed_value, whole
from hetevidence_gym.conditions import read_toml
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.core.trials import BLANK
from hetevidence_gym.experiments.people.reading.records import (
    EXPERIMENT,
    FORMAT,
    SEQUENCES,
    Experiment,
)
from hetevidence_gym.experiments.studies.browser.libraries import libraries
from hetevidence_gym.experiments.studies.browser.protocol import (
    ENGLISH,
    MOST_STATES_SHOWN,
    WORDING,
    Protocol,
)
from hetevidence_gym.experiments.studies.browser.sequences import (
    Assignment,
    assignments,
    balanced_orders,
    planned_trials,
    sequence_length,
)
from hetevidence_gym.files import Files, write_file
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.task import Task

MAX_PARTICIPANTS, MAX_PLANNED_SAMPLES = 5_000, 50_000_000
SHORTEST_FEEDBACK, _JATOS_BYTES = 0.7, 5e6
_SCRIPTS = (
    "elements",
    "pictures",
    "hosts",
    "logbook",
    "rules",
    "screens",
    "questions",
    "trial",
    "board",
    "endings",
    "study",
)
_SHOWN = (
    "feedback",
    "feedback_seconds",
    "confidence",
    "keep_shown",
    "show_weights",
    "completion_url",
    "return_url",
    "bonus_per_point",
    "currency",
    "sessions",
    "hours_apart",
    "check_attempts",
    "jars",
    "questions",
    "labels",
    "full_screen",
    "phones",
)
_SETTINGS = "assets/settings.js"
_SITE = Path(__file__).parent / "site"


def _script(name: str, value: Any, indent: int | None = None) -> bytes:
    """A script and not JSON, which a page opened from a disk could not fetch."""
    return (
        f"window.{name} = {json.dumps(value, indent=indent, ensure_ascii=not indent)};\n".encode()
    )


def _active_rules(task: ActiveTask, protocol: Protocol) -> dict[str, Any]:
    prices = (task.costs * protocol.points).T.tolist()
    shows = np.split(task.chances, task.first_outcome[1:], axis=1)
    states = [
        {"name": name, "prior": prior, "shows": [each[index].tolist() for each in shows]}
        for index, (name, prior) in enumerate(
            zip(task.state_names, task.hidden_priors, strict=True)
        )
    ]
    picture = "beads" if task.stimuli_per_source == 2 else "shapes"
    return {
        "picture": "labels" if protocol.labels else picture,
        "sources": [
            {"name": name, "uses": int(uses), "price": price}
            for name, uses, price in zip(task.actions.sources, task.uses, prices, strict=True)
        ],
        "choices": task.actions.choices,
        "states": states if len(states) <= MOST_STATES_SHOWN else None,
        "pay": (task.pay.T * protocol.points).tolist(),
        "quality": fingerprint({"states": states, "pay": task.payoffs})[:8],
        "deadline": task.deadline,
        "fewest": task.given,
    }


def _rules(task: Task | ActiveTask, protocol: Protocol, longest: int) -> dict[str, Any]:
    """Lists are by the samples taken, and amounts are in points."""
    if isinstance(task, ActiveTask):
        return _active_rules(task, protocol)
    steps, source = np.arange(longest + 1), task.source
    prices, table = task.cost_at(steps) * protocol.points, source.described()
    waits = None
    if task.timing is not None:
        waits = (task.seconds(steps[:, None], np.arange(2)) - task.seconds(steps[:, None])).tolist()
    return {
        "picture": "boxes" if protocol.boxes else source.picture,
        "weights": table["weight_log10"].tolist() if source.stimulus_count else None,
        # A number is drawn by its weight, on a scale that ends here.
        "scale": float(
            np.abs(table["weight_log10"]).max() / (source.weight_log10(np.array(1.0)) or 1)
        )
        if source.stimulus_count is None
        else None,
        "price": prices.tolist(),
        "paid": (prices.cumsum() - prices).tolist(),
        "pay": (task.payoffs * protocol.points).tolist(),
        "lost": (task.prize_lost_at(steps) * protocol.points).tolist() if task.shrinks else None,
        "waits": waits,
        "timing": task.timing,
        "shortestFeedback": min(protocol.feedback_seconds, SHORTEST_FEEDBACK),
        "jars": [table["p_a"].tolist(), table["p_b"].tolist()] if protocol.jars else None,
        "quality": fingerprint(
            {key: task.to_dict()[key] for key in ("evidence", "strength", "difficulty")}
        )[:8],
        "deadline": task.deadline,
        "timesOut": bool(task.times_out_at(steps[-1])),
        "fewest": task.min_samples,
        "sampleSeconds": protocol.seconds_a_sample(task),
        "blockSeconds": protocol.seconds_in_block(task),
        "priorB": task.prior_b,
        "hazard": task.hazard,
        "varies": bool(task.difficulty is not None or np.ptp(task.strength)),
    }


def _hidden_in(row: Any, task: Any) -> dict[str, Any]:
    if not isinstance(task, ActiveTask):
        return {"targets": row.targets}
    sources = [task.actions.sources.index(name) for name in row.sources.split()]
    return {"target": task.state_names.index(row.target), "sources": sources}


def _plan(own: Assignment, table: pd.DataFrame, tasks: Mapping[str, Any]) -> dict[str, Any]:
    trials = [
        {
            "trial": row.trial,
            "session": getattr(row, "session", 1),
            "block": row.block,
            "condition": row.condition,
            "stimuli": [None if word == BLANK else float(word) for word in row.stimuli.split()],
        }
        | _hidden_in(row, tasks[row.condition])
        for row in table.itertuples()
    ]
    return asdict(own) | {"trials": trials}


def _slots(
    tasks: Mapping[str, Task], protocol: Protocol, seed: int, first: int, last: int
) -> tuple[list[dict[str, Any]], pd.DataFrame, Files]:
    """Their assignments, trials and scripts. A slot is the same however many there are."""
    each = protocol.blocks * sum(
        protocol.trials_in_block(t) * sequence_length(t) for t in tasks.values()
    )
    if protocol.sequences:
        each = sum(len(row["stimuli"].split()) for row in protocol.sequences)
    if (total := last * protocol.sessions * each) > MAX_PLANNED_SAMPLES:
        raise InputError(f"the plan has {total:,} samples; the limit is {MAX_PLANNED_SAMPLES:,}")
    slots, tables, files = assignments(tasks, last, seed)[first - 1 :], [], {}
    for own in slots:
        tables.append(planned_trials(tasks, protocol, own, seed))
        files[f"plans/{own.slot}.js"] = _script("PLAN", _plan(own, tables[-1], tasks))
    return [asdict(own) for own in slots], pd.concat(tables), files


def _sealed(record: Mapping[str, Any], sequences: bytes) -> bytes:
    of_sequences = {
        "sequences_sha256": hashlib.sha256(sequences).hexdigest(),
        "sequences_bytes": len(sequences),
    }
    own = {key: each for key, each in record.items() if key not in ("format", "format_version")}
    return FORMAT.encode(own | of_sequences)


def _texts(protocol: Protocol) -> dict[str, Any]:
    own = {
        name: getattr(protocol, name) for name in ("title", "consent", "instructions", "debrief")
    }
    return (protocol.phrases or read_toml(ENGLISH)) | {
        name: text for name, text in own.items() if text
    }


def site_files(
    tasks: Mapping[str, Task],
    protocol: Protocol,
    participants: int,
    seed: int,
    jspsych: Path | None = None,
    jatos: bool = False,
) -> Files:
    participants, seed = whole("participants", participants, 1, MAX_PARTICIPANTS), seed_value(seed)
    addresses, files = libraries([each["kind"] for each in protocol.questions], jspsych)
    slots, table, plans = _slots(tasks, protocol, seed, 1, participants)
    record: dict[str, Any] = {
        "conditions": {name: task.stated() for name, task in tasks.items()},
        "tasks": {name: task.to_dict() for name, task in tasks.items()},
        "protocol": asdict(protocol),
        "seed": seed,
    }
    unused = {name for name in ("boxes", "labels") if not record["protocol"][name]}
    unworded = {k: each for k, each in record["protocol"].items() if k not in {*WORDING, *unused}}
    record |= {"id": fingerprint(record | {"protocol": unworded})[:16], "slots": slots}
    longest = table.groupby("condition")["samples"].max()
    study = {name: record["protocol"][name] for name in _SHOWN} | {
        "id": record["id"],
        "slots": participants,
        "conditions": {name: _rules(task, protocol, longest[name]) for name, task in tasks.items()},
    }
    texts = _texts(protocol)
    if "sources" in table and not protocol.instructions:
        texts["instructions"] = texts["board_instructions"]
    page = jinja2.Environment(autoescape=True).from_string(
        (_SITE / "index.html").read_text("utf-8")
    )
    return (
        files
        | plans
        | {
            "index.html": page.render(texts=texts, libraries=addresses, jatos=jatos).encode(),
            "texts.js": _script("TEXTS", texts, indent=2),
            "assets/host.js": _script("HOST", "jatos" if jatos else "none"),
            _SETTINGS: _script("STUDY", study),
            # As one file, so that a page needs few connections.
            "assets/study.js": b"\n".join((_SITE / f"{name}.js").read_bytes() for name in _SCRIPTS),
            "assets/study.css": (_SITE / "study.css").read_bytes(),
            SEQUENCES: (sequences := csv_bytes(table)),
            EXPERIMENT: _sealed(record, sequences),
        }
    )


def add_slots(experiment: Experiment, count: int) -> int:
    """Returns how many there now are. The folder is whole after each write."""
    record, folder, old = experiment.record, experiment.folder, experiment.sequences()
    last = experiment.slots + whole("participants", count, 1, MAX_PARTICIPANTS - experiment.slots)
    protocol = Protocol(**record["protocol"])
    slots, table, plans = _slots(
        experiment.tasks, protocol, record["seed"], experiment.slots + 1, last
    )
    settings = json.loads(
        (folder / _SETTINGS).read_text("utf-8").partition("=")[2].rstrip().rstrip(";")
    )
    sequences = old + csv_bytes(table).partition(b"\n")[2]
    write_file(folder / EXPERIMENT, _sealed(record, old))
    for name, content in plans.items():
        write_file(folder / name, content)
    write_file(folder / SEQUENCES, sequences)
    write_file(folder / EXPERIMENT, _sealed(record | {"slots": record["slots"] + slots}, sequences))
    write_file(folder / _SETTINGS, _script("STUDY", settings | {"slots": last}))
    return last


def cautions(
    tasks: Mapping[str, Task], protocol: Protocol, participants: int, jatos: bool
) -> list[str]:
    notes = []
    if _texts(protocol)["consent"] == read_toml(ENGLISH)["consent"]:
        notes.append("the consent form is a placeholder; give yours as consent in [experiment]")
    if participants % (cycle := 2 * len(balanced_orders(len(tasks)))):
        notes.append(f"sides and orders balance only over each {cycle} participants")
    if protocol.bonus_per_point and not protocol.currency:
        notes.append("there is no currency, so participants are told their bonus as a bare number")
    least = min(protocol.feedback_seconds, SHORTEST_FEEDBACK)
    if any(task.timing and task.timing["between"] < least for task in tasks.values()):
        notes.append(
            f"the wait between trials can be under {least:g} s, too short to read the feedback. "
            "The block's clock then stops for the rest of that time; raise the timing's between "
            "to avoid it"
        )
    if jatos:
        plan = planned_trials(tasks, protocol, assignments(tasks, 1, 0)[0], 0)
        if (500 + 25 * plan["samples"]).sum() / protocol.sessions > _JATOS_BYTES:
            notes.append(
                "a session may pass JATOS's usual limit of 5 MB; raise jatos.resultData.maxSize"
            )
    return notes
