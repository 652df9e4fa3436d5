"""Adds the README, the guide to the code, the tutorials and the commands to the site."""

import io
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jupytext
import nbclient
from cyclopts import App
from markupsafe import Markup
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File
from rich.console import Console

from hetevidence_gym.experiments.cli import app

ROOT = Path(__file__).parent.parent.parent
_sections = []


def _with_links_in_the_site(text):
    text = re.sub(r"\]\((?:\.\./)?examples/(\w+)\.py\)", r"](tutorial-\1.md)", text)
    text = text.replace("](CONTRIBUTING.md)", "](contributing.md)")
    text = text.replace("](CHANGELOG.md", "](changelog.md").replace(
        "](../CHANGELOG.md", "](changelog.md"
    )
    text = re.sub(r"\]\((\.\./)?docs/", "](", text)
    return text.replace("[MIT licence](LICENSE)", "MIT licence")


def _shown(output: Any) -> str:
    data = output.get("data", {})
    if "image/png" in data:
        address = f"data:image/png;base64,{data['image/png'].strip()}"
        return f'<img alt="The figure of the cell above" src="{address}">'
    if "text/html" in data:
        return f'<div class="output">{data["text/html"]}</div>'
    text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]|\r", "", output.get("text", data.get("text/plain", "")))
    if re.search("^error", text, re.M):  # a command that fails does not fail its cell
        raise PluginError(text)
    return "" if text.startswith("<matplotlib") else f"```text\n{text.strip()}\n```"


def _tutorial(path: Path) -> str:
    """It is run, so that the page shows what it prints and draws."""
    with TemporaryDirectory() as folder:
        cells = nbclient.execute(jupytext.read(path), cwd=folder).cells
    parts = []
    for cell in cells:
        parts.append(
            cell.source if cell.cell_type == "markdown" else f"```python\n{cell.source}\n```"
        )
        parts += map(_shown, cell.get("outputs", ()))
    if not any(part.startswith("<img") for part in parts):
        raise PluginError(f"{path.name} drew no figure")
    return "\n\n".join(parts)


def _commands(command: App, words: tuple[str, ...] = ()) -> str:
    """The help of a command, and of each below it."""
    console = Console(file=io.StringIO(), width=80)
    app.help_print(words, console=console)
    title, text = " ".join(("hetevidence", *words)), console.file.getvalue().strip()
    own = f"## {title}\n\n```text\n{text}\n```"
    names = (name for name in command if not name.startswith("-"))
    return "\n\n".join([own, *(_commands(command[name], (*words, name)) for name in names)])


def on_files(files, config):
    _sections.clear()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["OMP_NUM_THREADS"] = "1"
    paths = sorted(ROOT.glob("examples/*.py"), reverse=True)
    with ThreadPoolExecutor(2) as threads:
        texts = threads.map(_tutorial, paths)
    pages = {f"tutorial-{path.stem}.md": text for path, text in zip(paths, texts, strict=True)}
    sources = {"overview": "README", "contributing": "CONTRIBUTING", "changelog": "CHANGELOG"}
    for name, source in sources.items():
        pages[f"{name}.md"] = (ROOT / f"{source}.md").read_text("utf-8")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, page, **_):
    if page.file.name == "commands":
        return f"# Commands\n\n{_commands(app)}"
    return _with_links_in_the_site(markdown)


def on_page_content(html, page, **_):
    _, *parts = re.split(r'<h[1-3] id="([^"]+)"[^>]*>(.*?)</h[1-3]>', html, flags=re.S)
    for anchor, heading, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        title = ": ".join(dict.fromkeys((page.title, Markup(heading).striptags())))
        text = Markup(body).striptags()
        _sections.append({"url": f"{page.url}#{anchor}", "title": title, "text": text})


def on_post_build(config):
    """As a script, since a page that was opened from a disk may not fetch JSON."""
    script = f"const SECTIONS = {json.dumps(_sections)};\n"
    (Path(config.site_dir) / "sections.js").write_text(script, "utf-8")
