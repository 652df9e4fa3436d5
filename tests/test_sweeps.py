"""Real processes throughout: the command itself, its workers, and a Dask cluster on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest

from hetevidence_gym import InputError
from hetevidence_gym.agents.settings import PRESETS
from hetevidence_gym.experiments.cli import main
from hetevidence_gym.experiments.cli.many_runs import _the_study
from hetevidence_gym.experiments.core.processes import call, in_processes
from hetevidence_gym.experiments.core.runs import SweepFolder
from hetevidence_gym.experiments.training.plan import SHIPPED, make_plan, read_description

SWEEP = """
seeds = 3
trials = 500
[task]
deadline = 4
[agent]
episodes = 6000
batch_episodes = 64
hidden_size = 8
[grid.task]
cost = [0.01, 0.03]
"""
COMMAND = [sys.executable, "-m", "hetevidence_gym.experiments.cli"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "small.toml"
    path.write_text(SWEEP)
    return path


def sweep(file, out, *flags):
    return main(["sweep", str(file), "--out", str(out), *flags])


def contents(out):
    files = [*out.glob("runs/*/*"), out / "summary.csv"]
    return {path.relative_to(out): path.read_bytes() for path in files}


def finished(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/[!.]*/result.json")}


@pytest.fixture(scope="module")
def reference(file):
    assert sweep(file, file.parent / "reference", "--workers", "1") == 0
    return file.parent / "reference"


@pytest.fixture
def start():
    started = []
    # A background job inherits SIGINT as ignored, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def popen(*arguments, **options):
        words = [str(each) for each in arguments]
        options = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL} | options
        started.append(subprocess.Popen(words, text=True, start_new_session=True, **options))
        return started[-1]

    yield popen
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_ctrl_c_and_kill_lose_nothing(file, reference, tmp_path, start, capsys):
    done = {}
    for kill, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)):
        process = start(*COMMAND, "sweep", file, "--out", tmp_path, "--workers", 1)
        wait_for(lambda done=done: len(finished(tmp_path)) > len(done))
        assert sweep(file, tmp_path) == 2
        assert "another command" in capsys.readouterr().err
        workers = psutil.Process(process.pid).children()
        kill(process.pid, number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (130 if number == signal.SIGINT else -number)
        wait_for(lambda workers=workers: not any(map(is_alive, workers)))
        assert done.items() < finished(tmp_path).items()
        done = finished(tmp_path)
    assert len(done) < 6
    assert sweep(file, tmp_path, "--workers", "2") == 0
    assert done.items() < finished(tmp_path).items()
    assert contents(tmp_path) == contents(reference)


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_ctrl_c_while_libraries_load_prints_no_traceback(library, file, tmp_path, start):
    process = start(*COMMAND, "sweep", file, "--out", tmp_path)
    wait_for(lambda: library in Path(f"/proc/{process.pid}/maps").read_text())
    os.killpg(process.pid, signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("interrupted\n", 130)


@pytest.mark.parametrize("manifest", [None, "{"])
def test_a_lost_manifest_strands_no_run(manifest, file, reference, tmp_path):
    out = shutil.copytree(reference, tmp_path / "out")
    (out / "sweep.json").write_text(manifest) if manifest else (out / "sweep.json").unlink()
    done = finished(out)
    assert sorted(each.seed for each in SweepFolder.from_runs(out).entries) == [0, 0, 1, 1, 2, 2]
    assert sweep(file, out, "--seeds", "2") == 2
    assert sweep(file, out) == 0
    assert (finished(out), contents(out)) == (done, contents(reference))


def test_an_edited_record_does_not_reach_the_summary(file, reference, tmp_path):
    out = shutil.copytree(reference, tmp_path / "out")
    edits = (
        lambda record: record["score"].update(regret=0.0),
        lambda record: record["score"].pop("accuracy"),
    )
    for edit, path in zip(edits, finished(out), strict=False):
        edit(record := json.loads(path.read_text()))
        path.write_text(json.dumps(record))
    assert sweep(file, out, "--workers", "1") == 0
    assert contents(out) == contents(reference)
    assert len(list(out.glob("damaged/*"))) == 2


@pytest.mark.slow
def test_a_failed_write_and_a_damaged_run_are_done_again(file, reference, tmp_path, start):
    out = shutil.copytree(reference, tmp_path / "out")
    first, second, *_ = sorted((out / "runs").iterdir())
    shutil.rmtree(first)
    (second / "trials.csv").write_text("subject,trial\n")
    no_room = ["sh", "-c", 'ulimit -f 10 && exec "$@"', "sh"]
    process = start(*no_room, *COMMAND, "sweep", file, "--out", out)
    errors = process.communicate()[1]
    assert (process.returncode, len(finished(out))) == (1, 4)
    assert "File too large" in errors
    assert "Traceback" not in errors
    assert sweep(file, out) == 0
    assert contents(out) == contents(reference)
    assert len(list(out.glob("damaged/*/trials.csv"))) == 1


@pytest.mark.long
def test_dask_survives_a_lost_worker_and_reports_a_lost_scheduler(file, reference, tmp_path, start):
    dask, quiet = [sys.executable, "-m", "dask"], {"stderr": subprocess.DEVNULL}
    record, out = tmp_path / "scheduler.json", tmp_path / "out"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    scheduler = start(*dask, "scheduler", *local, "--port", 0, "--scheduler-file", record, **quiet)
    wait_for(lambda: record.exists() and record.read_text().rstrip().endswith("}"))
    address, workers = json.loads(record.read_text())["address"], []
    process = start(*COMMAND, "sweep", file, "--out", out, "--scheduler", address)
    assert any("has no workers" in line for line in process.stderr)
    for threads in (1, 2):
        (home := tmp_path / f"worker{threads}").mkdir()
        flags = [*local, "--nthreads", threads, "--no-nanny"]
        workers.append(start(*dask, "worker", address, *flags, cwd=home, **quiet))
    wait_for(lambda: finished(out))
    workers[0].kill()
    assert len(finished(out)) < 6
    errors = process.communicate(timeout=180)[1]
    assert process.returncode == 0, errors
    assert contents(out) == contents(reference)

    process = start(*COMMAND, "sweep", file, "--out", out, "--scheduler", address, "--seeds", 20)
    wait_for(lambda: len(finished(out)) > 6)
    scheduler.kill()
    errors = process.communicate(timeout=180)[1]
    assert process.returncode == 1
    assert errors.count("error: the run") == 40 - len(finished(out))
    assert "Traceback" not in errors


def test_other_settings_are_refused_and_more_seeds_are_added(file, reference, tmp_path, capsys):
    out, changed = shutil.copytree(reference, tmp_path / "out"), tmp_path / "small.toml"
    changed.write_text(SWEEP.replace("hidden_size = 8", "hidden_size = 9"))
    assert sweep(changed, out) == 2
    assert "other settings" in capsys.readouterr().err
    assert contents(out) == contents(reference)
    done = finished(out)
    assert sweep(file, out, "--seeds", "4", "--workers", "1") == 0
    assert done.items() < finished(out).items()
    runs, row = pd.read_csv(out / "runs.csv"), pd.read_csv(out / "summary.csv").iloc[0]
    assert (row["seeds"], row["regret"]) == (4, pytest.approx(runs["regret"][:4].mean()))
    assert row["regret_high"] - row["regret"] == pytest.approx(
        3.1824 * runs["regret"][:4].sem(), rel=1e-3
    )


def test_one_failed_run_does_not_stop_the_rest(tmp_path, capsys):
    file = tmp_path / "sweep.toml"
    too_wide = '{ evidence = "gaussian", strength = 100, difficulty = [100] }'
    file.write_text(
        f'trials = 100\n[agent]\nepisodes = 100\n[[conditions]]\nname = "wide"\ntask = {too_wide}\n'
        '[[conditions]]\nname = "fine"\ntask = { deadline = 2 }'
    )
    assert sweep(file, tmp_path / "out", "--workers", "1") == 1
    assert "'wide, seed 0' failed" in capsys.readouterr().err
    assert pd.read_csv(tmp_path / "out/summary.csv")["condition"].tolist() == ["fine"]


def test_a_process_that_dies_fails_only_its_job():
    jobs = [partial(abs, -2), partial(os._exit, 3), partial(abs, -4)]
    ends = (each for each in in_processes(call, jobs, workers=1) if each.progress is None)
    events = sorted(ends, key=lambda event: event.index)
    assert [event.result for event in events] == [2, None, 4]
    assert "process died" in events[1].error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 3", "Did you mean 'seeds'"),
        ("seeds = [1, 1]", "different seeds"),
        ("[task]\ncots = 1", "Did you mean 'cost'"),
        ("[grid]\ncost = [1]", "under .grid. 'cost'"),
        ("[grid.task]\ncost = [0.1, -1]", "cost must be.*cost -1"),
        ("[grid.task]\ncost = [0.1, 0.1]", "occurs twice"),
        ("[grid.task]\ncost = 0.1", "must be a list"),
        ("[task]\ncost = 1\n[grid.task]\ncost = [1]", "both in the grid and outside"),
        ("[grid.agent]\nlearning_rat = [0.1]", "learning_rat"),
        ("[task]\ncost = 0", "no optimum"),
        ("seeds = 9000\n[grid.task]\ncost = [1, 2]", "limit is 10,000"),
    ],
)
def test_a_bad_sweep_is_named_before_any_work(text, message):
    with pytest.raises(InputError, match=message):
        make_plan(tomllib.loads(text))


@pytest.mark.parametrize("preset", [None, "study"])
def test_reproduce_trains_every_condition_alike(preset):
    (settings,) = {
        run.settings for run in make_plan(_the_study([0], preset, False)).entries.values()
    }
    assert (settings == PRESETS["study"]) == (preset == "study")


def test_shipped_sweeps():
    sizes = {name: len(make_plan(read_description(path)).runs) for name, path in SHIPPED.items()}
    assert sizes == {
        "reproduce": 10,
        "limits": 30,
        "study-networks": 3,
        "early-commitment": 15,
        "field-tasks": 24,
        "active-tasks": 4,
        "blocks": 4,
    }
