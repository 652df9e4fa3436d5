"""What Windows, an Intel Mac and a container do, simulated."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from hetevidence_gym import files
from hetevidence_gym.experiments.cli import main

WITHOUT_TORCH = """
import sys
from importlib.machinery import PathFinder

def find_spec(name, *rest, found=PathFinder.find_spec):
    return None if name in ("torch", "stable_baselines3", "sb3_contrib") else found(name, *rest)

PathFinder.find_spec = find_spec
from hetevidence_gym.experiments.cli import main

print("exits", [main(each.split()) for each in sys.argv[1:]])
try:
    from hetevidence_gym.agents import RecurrentA2C
except ImportError as error:
    print(error)
"""


@pytest.mark.slow
def test_without_torch_only_networks_are_refused(tmp_path):
    shutil.copy("examples/design.toml", tmp_path)
    commands = [
        "solve --deadline 3",
        "evaluate sprt --deadline 5 --trials 80 --out played",
        "fit played/trials.csv --deadline 5 --models constant --flaws none --workers 1",
        "experiment --design design.toml --participants 2 --out study",
        "train --out agent",
        "reproduce --out results",
    ]
    run = [sys.executable, "-c", WITHOUT_TORCH, *commands]
    done = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True)
    assert "exits [0, 0, 0, 0, 1, 1]" in done.stdout, done.stderr
    assert done.stderr.count("needs torch and sb3-contrib") == 2
    assert "Intel Mac" in done.stdout.splitlines()[-1]
    assert not (tmp_path / "results").exists()


def test_any_name_can_be_written_to_redirected_output(tmp_path):
    design = tmp_path / "design.toml"
    design.write_text('[[conditions]]\nname = "Łukasz"\n', encoding="utf-8")
    command = ["experiment", "--design", design, "--participants", "1", "--out", tmp_path / "Łódź"]
    done = subprocess.run(
        [sys.executable, "-m", "hetevidence_gym.experiments.cli", *command],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0
    assert "Łukasz" in done.stderr.decode() and "Łódź" in (done.stdout + done.stderr).decode()


def test_loops_compile_with_nowhere_to_cache_them(tmp_path):
    (blocked := tmp_path / "__pycache__").write_text("a file, so that no folder can be made")
    (tmp_path / "loop.py").write_text(
        "from hetevidence_gym.compiling import compiler\n"
        "double = compiler()(lambda x: 2 * x)\n"
        "print(double(21), len(double.signatures))\n"
    )
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    done = subprocess.run(
        [sys.executable, tmp_path / "loop.py"], env=os.environ | homeless, capture_output=True
    )
    assert done.stdout.split() == [b"42", b"1"], done.stderr


@pytest.fixture
def scanner(monkeypatch):
    """Refuses the next `holds` renames of anything whose name has `word` in it."""

    class Scanner:
        holds, word = 0, ""

    def replace(self, target, real=Path.replace):
        if Scanner.holds and Scanner.word in self.name:
            Scanner.holds -= 1
            raise PermissionError(13, "Access is denied")
        return real(self, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(files, "_PAUSES_SECONDS", (0, 0, 0))
    return Scanner


def test_a_rename_is_tried_again(scanner, tmp_path):
    scanner.holds = 3
    files.write_folder(tmp_path / "result", {"a": b"1"})
    scanner.holds = 3
    files.write_file(tmp_path / "result" / "a", b"2")
    assert [each.name for each in tmp_path.rglob("*")] == ["result", "a"]
    assert (tmp_path / "result" / "a").read_bytes() == b"2"


def test_a_finished_run_that_cannot_be_renamed_is_kept_and_taken_up(scanner, tmp_path, capsys):
    (tmp_path / "tiny.toml").write_text("trials = 50\n[agent]\nepisodes = 200\nhidden_size = 4\n")
    sweep = ["sweep", str(tmp_path / "tiny.toml"), "--out", str(tmp_path / "out"), "--workers", "1"]
    scanner.holds, scanner.word = 4, "seed"
    assert main(sweep) == 1
    kept = Path(re.search(r"it is whole in (\S+),", capsys.readouterr().err)[1])
    assert (kept / "result.json").is_file()
    assert main(sweep) == 0
    assert "1 runs finished, 0 to do" in capsys.readouterr().err
    assert not kept.exists()


def test_a_compiled_loop_follows_an_edit_to_a_module_that_it_imports(tmp_path):
    (package := tmp_path / "loops").mkdir()
    (package / "outer.py").write_text(
        "from hetevidence_gym.compiling import compiler\n"
        "from loops.inner import FACTOR\n"
        "@compiler()\n"
        "def scaled(x):\n"
        "    return FACTOR * x\n"
    )
    code = "from loops.outer import scaled; print(scaled(1), len(scaled.stats.cache_hits))"
    for factor, cached in ((2, 0), (30, 0), (30, 1)):
        (package / "inner.py").write_text(f"FACTOR = {factor}")
        said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
        assert said.split() == [str(factor), str(cached)]


def test_a_notebook_shows_progress_without_widgets(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    code = (
        "import sys; sys.modules['ipywidgets'] = None\n"
        "from hetevidence_gym.progress import progress_bar\n"
        "with progress_bar('fitting') as on_progress: on_progress(0.4)"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    (output,) = nbclient.execute(notebook).cells[0].outputs
    assert re.search("fitting.*40%", output["data"]["text/html"])


@pytest.mark.parametrize("command", [["train"], ["fit", "example"], ["sweep", "blocks"]])
def test_a_second_command_with_the_same_out_is_refused_before_it_works(command, tmp_path, capsys):
    with files.reserved(tmp_path / "out"):
        assert main([*command, "--out", str(tmp_path / "out")]) == 2
    assert "another command is using" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
