"""The lab's server. It gives out the site and slots, takes in records, and shows no answer."""

import contextlib
import json
import logging
import re
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flask
import psutil
import waitress

from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.experiments.browser.store import SAVED, FullError, Store
from hetevidence_gym.experiments.reading.records import PILOT, Experiment, printable

MAX_REQUEST_BYTES, MAX_CODE_LENGTH, _DEEPEST = 2**19, 200, 4
# A browser holds about six connections, and Windows can watch 512.
_CONNECTIONS, _IDLE_SECONDS = 500, 10
_SERVED = re.compile(r"index\.html|texts\.js|(assets|plans|vendor)/\w[\w.-]*")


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
