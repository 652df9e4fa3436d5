"""The lab's server gives out the site and slots, and takes in records. Its files are the truth."""

import contextlib
import json
import logging
import os
import re
import secrets
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import flask
import psutil
import waitress

from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.experiments.people.reading.records import (
    DATA,
    NO_SLOT,
    PILOT,
    Experiment,
    printable,
    records_in,
)
from hetevidence_gym.formats import Record, fingerprint

MAX_FILE_BYTES = 2**26
STRAYS = "strays.jsonl"  # records that are not part of the data, kept so that nothing is lost
SAVED, RIVAL, STRAY = "saved", "rival", "stray"
_SUMMARY = ("session", "block", "points", "seconds", "time")
MAX_REQUEST_BYTES, MAX_CODE_LENGTH, _DEEPEST = 2**19, 200, 4
# A browser holds about six connections, and Windows can watch 512.
_CONNECTIONS, _IDLE_SECONDS = 500, 10
_SERVED = re.compile(r"index\.html|texts\.js|(assets|plans|vendor)/\w[\w.-]*")


class FullError(Exception):
    """No slot is left, or no room in a file."""


@dataclass
class _Run:
    participant: str
    slot: int
    name: str
    fingerprints: dict[str, str] = field(default_factory=dict)  # by step
    summaries: dict[str, Record] = field(default_factory=dict)


class Store:
    """A file a slot. Its name never comes from what a participant typed."""

    def __init__(self, experiment: Experiment, pilot: bool = False) -> None:
        self._experiment, self._pilot, self._lock = experiment, pilot, threading.Lock()
        self._folder = experiment.folder / (PILOT if pilot else DATA)
        self._read()

    def _read(self) -> None:
        self._runs: dict[str, _Run] = {}
        for record in records_in(self._experiment, self._pilot)[0]:
            if record["slot"] != NO_SLOT:
                self._remember(record)
        self._files = set(self._folder.glob("slot-*.jsonl"))

    def _run_of(self, participant: str) -> _Run | None:
        """If its file has been deleted since, so has the run."""
        run = self._runs.get(self._key(participant))
        if run and (path := self._path(run.slot)) in self._files and not path.exists():
            self._read()
        return self._runs.get(self._key(participant))

    def _path(self, slot: int) -> Path:
        return self._folder / f"slot-{slot:04}.jsonl"

    @staticmethod
    def _key(participant: str) -> str:
        """Someone who comes back may type their code in another case."""
        return printable(participant).casefold()

    def _remember(self, record: Record) -> None:
        own = _Run(record["participant"], record["slot"], record["run"])
        run = self._runs.setdefault(self._key(record["participant"]), own)
        if (run.slot, run.name) == (own.slot, own.name) and record["step"] not in run.summaries:
            run.fingerprints[record["step"]] = fingerprint(record)
            run.summaries[record["step"]] = {key: record[key] for key in _SUMMARY if key in record}

    def _free_slot(self) -> int | None:
        """Whoever failed the check saw none of their slot's trials, so it is given again."""
        if self._pilot:
            return len(self._runs) % self._experiment.slots + 1
        taken = {run.slot for run in self._runs.values() if "failed" not in run.summaries}
        return min(set(range(1, self._experiment.slots + 1)) - taken, default=None)

    def state(self, participant: str) -> dict[str, Any]:
        """It spends no slot."""
        with self._lock:
            if (run := self._run_of(participant)) is None:
                return {
                    "participant": printable(participant),
                    "steps": {},
                    "full": self._free_slot() is None,
                }
            return {
                "participant": run.participant,
                "slot": run.slot,
                "run": run.name,
                "steps": dict(run.summaries),
            }

    def join(self, participant: str) -> dict[str, Any]:
        """A run's name tells it from one under the same code whose files were deleted."""
        with self._lock:
            if self._run_of(participant) is None:
                if (slot := self._free_slot()) is None:
                    raise FullError
                name = secrets.token_hex(8)
                record = self._experiment.stamp(printable(participant), slot, "assigned", name)
                self._save(record | {PILOT: True} if self._pilot else record)
        return self.state(participant)

    def add(self, record: Record) -> str:
        """The first record of a step stands. The same again changes nothing."""
        with self._lock:
            if record["slot"] == NO_SLOT:
                self._append(self._folder / "no-slot.jsonl", record)
                return SAVED
            run = self._run_of(record["participant"])
            if run is None or (run.slot, run.name) != (record["slot"], record["run"]):
                outcome = STRAY
            elif record["step"] not in run.fingerprints:
                self._save(record)
                return SAVED
            elif run.fingerprints[record["step"]] == fingerprint(record):
                return SAVED
            else:
                outcome = RIVAL
            self._append(self._experiment.folder / STRAYS, record)
            return outcome

    def _save(self, record: Record) -> None:
        self._append(path := self._path(record["slot"]), record)
        self._files.add(path)
        self._remember(record)

    def _append(self, path: Path, record: Record) -> None:
        path.parent.mkdir(exist_ok=True)
        with path.open("a+b") as file:
            if (size := file.seek(0, os.SEEK_END)) > MAX_FILE_BYTES:
                raise FullError
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # a crash cut the last line short
                file.write(b"\n")
            file.write(json.dumps(record).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())


def _body() -> dict[str, Any]:
    if not flask.request.is_json:  # which a form on another site cannot send
        flask.abort(415)

    try:
        body = json.loads(flask.request.get_data())
        json.dumps(body, allow_nan=False)  # Python reads NaN, which no browser would read back
    except (ValueError, RecursionError):
        flask.abort(400, "the body is not JSON")
    level = [body]
    for _ in range(_DEEPEST):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [
            part for each in nested for part in (each.values() if isinstance(each, dict) else each)
        ]
    code = body.get("participant") if isinstance(body, dict) else None
    if level or not isinstance(code, str) or not printable(code) or len(code) > MAX_CODE_LENGTH:
        flask.abort(
            400, f"it must be shallow, with a participant of 1 to {MAX_CODE_LENGTH} characters"
        )
    return dict(body)


def lab_app(folder: Path, loopback_only: bool = True) -> flask.Flask:
    experiment = Experiment.open(folder.resolve())
    app, stores = (
        flask.Flask(__name__, static_folder=None),
        [Store(experiment), Store(experiment, pilot=True)],
    )
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    if loopback_only:  # so that a page elsewhere cannot reach it under a name of its own
        app.config["TRUSTED_HOSTS"] = ["localhost", "127.0.0.1"]

    @app.errorhandler(FullError)
    def full(_error: FullError) -> tuple[str, int]:
        return "there is no room left", 413 if flask.request.path == "/api/record" else 409

    @app.get("/assets/host.js")
    def host() -> flask.Response:
        return flask.Response('window.HOST = "lab";\n', mimetype="text/javascript")

    @app.get("/")
    @app.get("/<path:name>")
    def page(name: str = "index.html") -> flask.Response:
        if not _SERVED.fullmatch(name) or (path := experiment.folder / name).resolve() != path:
            flask.abort(404)
        return flask.send_from_directory(experiment.folder, name, max_age=0)

    @app.post("/api/<any(state, join):question>")
    def state(question: str) -> dict[str, Any]:
        body = _body()
        if body.get("experiment") != experiment.record["id"]:
            flask.abort(400, "this server has another study")
        store = stores[bool(body.get(PILOT))]
        return (store.join if question == "join" else store.state)(body["participant"])

    @app.post("/api/record")
    def record() -> dict[str, Any]:
        if (record := experiment.as_record(_body())) is None or len(record["step"]) > 100:
            flask.abort(400, "this is not a record of this study")
        outcome = stores[bool(record.get(PILOT))].add(record)
        return {"saved": outcome == SAVED, "outcome": outcome}

    return app


def _addresses(host: str) -> list[str]:
    """Those that another device can type."""
    if host != "0.0.0.0":
        return [host]
    own = (each for cards in psutil.net_if_addrs().values() for each in cards)
    found = [each.address for each in own if each.family == socket.AF_INET]
    return [each for each in found if not each.startswith(("127.", "169.254."))] or ["127.0.0.1"]


def serve(folder: Path, host: str, port: int, announce: Callable[[list[str]], None]) -> None:
    """Until it is interrupted. `announce` gets the addresses once it is listening."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # every page load is a short queue
    app = lab_app(folder, loopback_only=host in ("127.0.0.1", "localhost"))
    if sys.platform != "win32":  # macOS allows a process 256 files unless it asks for more
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * _CONNECTIONS), hard))
    try:
        # Our own socket, since with waitress's two servers on Windows could share a port.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, whole("port", port, 0, 65_535)), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on --host {host} --port {port}: {error}") from None
    server = waitress.create_server(
        app,
        sockets=[listener],
        max_request_body_size=MAX_REQUEST_BYTES,
        connection_limit=_CONNECTIONS,
        channel_timeout=_IDLE_SECONDS,
        cleanup_interval=2,
        threads=8,
    )
    names = [f"[{each}]" if ":" in each else each for each in _addresses(host)]
    announce([f"http://{name}:{listener.getsockname()[1]}/" for name in names])
    server.run()
