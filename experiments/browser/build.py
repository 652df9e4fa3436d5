"""Writing the site. The page gets look-ups made from each Task, and works nothing out itself."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, seed_value, whole
from hetevidence_gym.experiments.browser.protocol import Protocol
from hetevidence_gym.experiments.browser.sequences import (
    Assignment,
    assignments,
    planned_trials,
    sequence_length,
)
from hetevidence_gym.experiments.browser.wording import texts
from hetevidence_gym.experiments.reading.collected import EXPERIMENT, FORMAT, SEQUENCES
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.experiments.trials.table import BLANK
from hetevidence_gym.files import Files
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.task import Task

MAX_PARTICIPANTS, MAX_PLANNED_SAMPLES = 5_000, 50_000_000
JSPSYCH_VERSION = "8.3.0"
_JSPSYCH = {
    "dist/index.browser.min.js": "PPMNzYQfqrWFhrOxhpwxXmKK+LDH//fBCLsvA/JIRHOfiuOcZ2j8wJhqo87V4R4B",
    "css/jspsych.css": "+gGUkbtw2BJWSroKW2jzIEXGe7KxdycJ0Bo+CqzpIOSBHOYEHHRWETaV+v2mpdWX",
}
_SITE = Path(__file__).parent / "site"


def _script(name: str, value: Any, indent: int | None = None) -> bytes:
    """A script and not JSON, which a page opened from a disk could not fetch."""
    return f"window.{name} = {json.dumps(value, indent=indent)};\n".encode()


def _rules(task: Task, protocol: Protocol) -> dict[str, Any]:
    """Lists are by the samples taken, and amounts are in points."""
    steps, source = np.arange(sequence_length(task) + 1), task.source
    prices, table = task.cost_at(steps) * protocol.points, source.described()
    waits = None
    if task.timing is not None:
        waits = (task.seconds(steps[:, None], np.arange(2)) - task.seconds(steps[:, None])).tolist()
    return {
        "picture": source.picture,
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
        "waits": waits,
        "deadline": task.deadline,
        "timesOut": bool(task.times_out_at(steps[-1])),
        "fewest": task.min_samples,
        "sampleSeconds": protocol.seconds_a_sample(task),
        "blockSeconds": protocol.seconds_in_block(task),
        "priorB": task.prior_b,
        "hazard": task.hazard,
        "varies": bool(task.difficulty is not None or np.ptp(task.strength)),
    }


def _plan(own: Assignment, table: pd.DataFrame) -> dict[str, Any]:
    trials = [
        {
            "trial": row.trial,
            "block": row.block,
            "condition": row.condition,
            "stimuli": [None if word == BLANK else float(word) for word in row.stimuli.split()],
            "targets": row.targets,
        }
        for row in table.itertuples()
    ]
    return asdict(own) | {"trials": trials}


def _local_jspsych(folder: Path) -> Files:
    candidates = folder, folder / "jspsych", folder / "node_modules" / "jspsych"
    package, files = next((p for p in candidates if (p / "css").is_dir()), folder), {}
    for name, expected in _JSPSYCH.items():
        content = (package / name).read_bytes() if (package / name).is_file() else b""
        if base64.b64encode(hashlib.sha384(content).digest()).decode() != expected:
            raise InputError(
                f"--jspsych: {package / name} is missing, or is not that of jsPsych "
                f"{JSPSYCH_VERSION}; run npm install jspsych@{JSPSYCH_VERSION}"
            )
        files[f"vendor/{Path(name).name}"] = content
    return files


def site_files(
    tasks: Mapping[str, Task],
    protocol: Protocol,
    participants: int,
    seed: int,
    jspsych: Path | None = None,
    jatos: bool = False,
) -> Files:
    participants, seed = whole("participants", participants, 1, MAX_PARTICIPANTS), seed_value(seed)
    each = sum(protocol.trials_in_block(task) * sequence_length(task) for task in tasks.values())
    if (total := participants * protocol.blocks * each) > MAX_PLANNED_SAMPLES:
        raise InputError(f"the plan has {total:,} samples; the limit is {MAX_PLANNED_SAMPLES:,}")
    files = {} if jspsych is None else _local_jspsych(jspsych)
    files |= {f"assets/{path.name}": path.read_bytes() for path in _SITE.glob("*.*s")}

    slots, tables = assignments(tasks, participants, seed), []
    for own in slots:
        tables.append(planned_trials(tasks, protocol, own, seed))
        files[f"plans/{own.slot}.js"] = _script("PLAN", _plan(own, tables[-1]))
    files[SEQUENCES] = csv_bytes(pd.concat(tables))
    record = {
        "conditions": {name: task.given() for name, task in tasks.items()},
        "tasks": {name: task.to_dict() for name, task in tasks.items()},
        "protocol": asdict(protocol),
        "seed": seed,
        "slots": [asdict(own) for own in slots],
        "sequences_sha256": hashlib.sha256(files[SEQUENCES]).hexdigest(),
    }
    identity = fingerprint(record)[:16]
    files[EXPERIMENT] = FORMAT.encode(record | {"id": identity})

    shown = (
        "feedback",
        "feedback_seconds",
        "confidence",
        "keep_shown",
        "show_weights",
        "completion_url",
    )
    study = {name: getattr(protocol, name) for name in shown} | {
        "id": identity,
        "slots": participants,
        "conditions": {name: _rules(task, protocol) for name, task in tasks.items()},
    }
    files["assets/settings.js"] = _script("STUDY", study)
    files["assets/host.js"] = _script("HOST", "jatos" if jatos else "none")
    files["texts.js"] = _script("TEXTS", texts(protocol), indent=2)
    remote = f"https://unpkg.com/jspsych@{JSPSYCH_VERSION}"
    script, style = (
        (f"vendor/{Path(name).name}", None) if jspsych else (f"{remote}/{name}", f"sha384-{digest}")
        for name, digest in _JSPSYCH.items()
    )
    page = jinja2.Environment(autoescape=True).from_string(
        (_SITE / "index.html").read_text("utf-8")
    )
    index = page.render(title=protocol.title, script=script, style=style, jatos=jatos)
    return {"index.html": index.encode()} | files
