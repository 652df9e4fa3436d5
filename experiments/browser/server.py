"""The lab's server. It gives out the site and slots, takes in records, and never shows one."""

import json
import os
import re
import threading
from pathlib import Path
from typing import Any

import flask

from hetevidence_gym.experiments.reading.collected import DATA, Experiment, is_record, records_in

MAX_REQUEST_BYTES, MAX_FILE_BYTES, MAX_ID_LENGTH = 2**19, 2**26, 200
_SERVED = re.compile(r"index\.html|texts\.js|(assets|plans|vendor)/\w[\w.-]*")


class _Store:
    """A file a slot. Its name never comes from what a participant typed."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._lock = experiment, threading.Lock()
        self._slots: dict[str, int] = {}
        self._saved: dict[int, dict[str, list[Any]]] = {}
        (experiment.folder / DATA).mkdir(exist_ok=True)
        for record in records_in(experiment)[0]:
            self._slots.setdefault(record["participant"], record["slot"])
            self._saved.setdefault(record["slot"], {}).setdefault(record["step"], []).append(record)

    def begin(self, participant: str) -> dict[str, Any]:
        """Their slot, and which steps are done, so that they can go on in another browser."""
        with self._lock:
            if participant not in self._slots:
                free = set(range(1, self._experiment.slots + 1)) - set(self._slots.values())
                if not free:
                    flask.abort(409, "every place in this study has been taken")
                self._append(self._experiment.stamp(participant, min(free), "assigned"))
                self._slots[participant] = min(free)
            slot = self._slots[participant]
            return {"slot": slot, "done": list(self._saved[slot])}

    def add(self, record: Any) -> None:
        with self._lock:
            if (
                not is_record(record, self._experiment)
                or self._slots.get(record["participant"]) != record["slot"]
            ):
                flask.abort(400, "this is not a record of a participant in this study")
            if record not in self._saved[record["slot"]].get(record["step"], ()):
                self._append(record)

    def _append(self, record: dict[str, Any]) -> None:
        with (self._experiment.folder / DATA / f"slot-{record['slot']:04}.jsonl").open(
            "a+b"
        ) as file:
            if (size := file.seek(0, os.SEEK_END)) > MAX_FILE_BYTES:
                flask.abort(413, "this participant's file is full")
            file.seek(max(size - 1, 0))
            cut_short = file.read(1) not in (b"", b"\n")  # by a crash
            file.write(b"\n" * cut_short + json.dumps(record).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._saved.setdefault(record["slot"], {}).setdefault(record["step"], []).append(record)


def lab_app(folder: Path, loopback_only: bool = True) -> flask.Flask:
    experiment = Experiment.open(folder.resolve())
    app, store = flask.Flask(__name__, static_folder=None), _Store(experiment)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    if loopback_only:  # so that a page elsewhere cannot reach it under a name of its own
        app.config["TRUSTED_HOSTS"] = ["localhost", "127.0.0.1"]

    @app.get("/assets/host.js")
    def host() -> flask.Response:
        return flask.Response('window.HOST = "lab";\n', mimetype="text/javascript")

    @app.get("/")
    @app.get("/<path:name>")
    def page(name: str = "index.html") -> flask.Response:
        if not _SERVED.fullmatch(name) or (path := experiment.folder / name).resolve() != path:
            flask.abort(404)
        return flask.send_from_directory(experiment.folder, name, max_age=0)

    @app.post("/api/begin")
    def begin() -> dict[str, Any]:
        body = flask.request.get_json()
        participant = body.get("participant") if isinstance(body, dict) else None
        if not isinstance(participant, str) or not 0 < len(participant) <= MAX_ID_LENGTH:
            flask.abort(400, f"participant must be text of 1 to {MAX_ID_LENGTH} characters")
        return store.begin(participant)

    @app.post("/api/record")
    def record() -> dict[str, Any]:
        store.add(flask.request.get_json())
        return {"saved": True}

    return app
