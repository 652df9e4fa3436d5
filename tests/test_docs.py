import re
import shlex
import tomllib
from pathlib import Path

import pytest

from hetevidence_gym.experiments.cli import app
from hetevidence_gym.experiments.training.plan import make_plan

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


RELEASED = ROOT / "tests/stored/examples-0.3.0"
# By their text, so that an example which has not changed since the release runs once.
EXAMPLES = {
    path.read_text("utf-8"): f"0.3.0-{path.stem}" for path in sorted(RELEASED.glob("*.txt"))
}
EXAMPLES |= {"\n".join(own): page.stem for page in PAGES if (own := blocks(page, "python"))}


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(text, id=name, marks=[pytest.mark.slow] * (name != "README"))
        for text, name in EXAMPLES.items()
    ],
)
def test_python_examples_of_today_and_of_the_last_release_run(
    source, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    exec(source, {"__name__": "example"})
    printed = capsys.readouterr().out
    # A page says what its example prints in a comment such as `# prints 0.84`.
    promised = re.findall(r"# prints (.+)", source)
    assert promised
    assert [text for text in promised if text not in printed] == []


@pytest.mark.parametrize("line", (RELEASED / "commands.sh").read_text().splitlines())
def test_the_last_releases_commands_are_still_understood(line):
    command, *_ = app.parse_args(shlex.split(line)[1:], exit_on_error=False)
    assert command.__module__.startswith("hetevidence_gym.experiments.cli")


def test_toml_examples_are_valid_sweeps():
    examples = [text for page in PAGES for text in blocks(page, "toml")]
    assert examples
    assert all(make_plan(tomllib.loads(text)).runs for text in examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
