"""Adds the README, the guide to the code and the tutorials to the site, and indexes it."""

import json
import re
from pathlib import Path

import jupytext
from markupsafe import Markup
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent.parent
_sections = []


def _with_links_in_the_site(text):
    text = re.sub(r"\]\((?:\.\./)?examples/(\w+)\.py\)", r"](tutorial-\1.md)", text)
    text = text.replace("](CONTRIBUTING.md)", "](contributing.md)")
    text = text.replace("](CHANGELOG.md)", "](changelog.md)")
    return text.replace("](docs/", "](").replace("[MIT licence](LICENSE)", "MIT licence")


def _tutorial(path):
    cells = jupytext.read(path).cells
    return "\n\n".join(
        each.source if each.cell_type == "markdown" else f"```python\n{each.source}\n```"
        for each in cells
    )


def on_files(files, config):
    _sections.clear()
    pages = {f"tutorial-{path.stem}.md": _tutorial(path) for path in ROOT.glob("examples/*.py")}
    sources = {"overview": "README", "contributing": "CONTRIBUTING", "changelog": "CHANGELOG"}
    for name, source in sources.items():
        pages[f"{name}.md"] = (ROOT / f"{source}.md").read_text("utf-8")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, **_):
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
