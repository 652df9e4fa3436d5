"""How long does anyone wait when many browsers come at once?

python benchmarks/server.py [BROWSERS]

Each holds six connections, loads the page, takes a slot and saves 20 trials without a pause.
"""

import http.client
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.people.reading.records import Experiment

FILES = (
    "",
    "texts.js",
    "assets/host.js",
    "assets/settings.js",
    "assets/study.js",
    "assets/study.css",
)


def visit(address: str, study: Experiment, code: str) -> tuple[list, list[float]]:
    connections, waits = [http.client.HTTPConnection(address) for _ in FILES], []

    def ask(connection, path, body=None):
        start, headers = time.perf_counter(), {"Content-Type": "application/json"}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        answer = connection.getresponse().read()
        waits.append(time.perf_counter() - start)
        return answer

    for connection, name in zip(connections, FILES, strict=True):
        ask(connection, f"/{name}")
    own = json.loads(ask(connections[0], "/api/join", study.stamp(code, 0, "")))
    for trial in range(20):
        record = study.stamp(code, own["slot"], f"trial-{trial}", own["run"])
        assert json.loads(ask(connections[0], "/api/record", record))["saved"]
    return connections, waits


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 60
    with tempfile.TemporaryDirectory() as folder:
        design, site = Path(__file__).parent.parent / "examples/design.toml", Path(folder) / "site"
        main(
            [
                "experiment",
                "--design",
                str(design),
                "--participants",
                str(count),
                "--out",
                str(site),
            ]
        )
        command = [sys.executable, "-m", "hetevidence_gym.experiments.cli", "experiment", "serve"]
        with subprocess.Popen([*command, site, "--port", "0"], stdout=subprocess.PIPE) as server:
            address, study = (
                urlsplit(server.stdout.readline().decode()).netloc,
                Experiment.open(site),
            )
            with ThreadPoolExecutor(count) as pool:
                visits = list(pool.map(lambda n: visit(address, study, f"p{n}"), range(count)))
            server.kill()
    waits = np.concatenate([each for _, each in visits])
    print(
        f"{len(waits):,} requests: median wait {np.median(waits):.2f} s, longest "
        f"{waits.max():.2f} s"
    )
