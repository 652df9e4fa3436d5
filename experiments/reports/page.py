"""The parts of a report, and the page and files that they become."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from hetevidence_gym import __version__
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.figures.layout import Box, Tile
from hetevidence_gym.experiments.figures.style import encoded
from hetevidence_gym.files import Files, write_file
from hetevidence_gym.formats import fingerprint

MOST_TABLE_ROWS = 200
HEADLINE = ""  # the section that stands beside the opening sentences
ON_SCREEN, FOR_A_PAPER = ("svg", "png"), ("svg", "png", "pdf")  # the kinds of file for a figure
_MEDIA = {"svg": "image/svg+xml", "csv": "text/csv"}


@dataclass(frozen=True)
class Exhibit:
    """A figure or a table, with its caption. `files` go in the folder `figures`."""

    name: str
    title: str
    caption: str
    files: Files
    table: pd.DataFrame | None = None
    inches: tuple[float, float] = (0, 0)
    legend_box: Box | None = None
    tiles: Sequence[Tile] = ()
    figure: Figure | None = None  # until it is encoded

    def address(self, kind: str) -> str:
        """The file itself, so that it is there when the page is sent alone."""
        content = base64.b64encode(self.files[f"{self.name}.{kind}"]).decode()
        return f"data:{_MEDIA[kind]};base64,{content}"

    def reworded(self, reword: Callable[[str], str]) -> "Exhibit":
        """Its title and caption, and its figure's axis labels and legend."""
        if self.figure is not None:
            texts = [text for legend in self.figure.legends for text in legend.get_texts()]
            texts += [axis.label for ax in self.figure.axes for axis in (ax.xaxis, ax.yaxis)]
            for text in texts:
                text.set_text(reword(text.get_text()))
        return replace(self, title=reword(self.title), caption=reword(self.caption))

    def encoded_as(self, kinds: Iterable[str]) -> "Exhibit":
        if self.figure is None:
            return self
        images = {f"{self.name}.{kind}": encoded(self.figure, kind) for kind in kinds}
        return replace(self, files=self.files | images, figure=None)


def figure_exhibit(
    name: str, title: str, caption: str, figure: Figure, numbers: pd.DataFrame
) -> Exhibit:
    files = {f"{name}.csv": csv_bytes(numbers)}
    inches = figure.get_figwidth(), figure.get_figheight()
    cuts = getattr(figure, "legend_box", None), getattr(figure, "tiles", ())
    return Exhibit(name, title, caption, files, None, inches, *cuts, figure)


def table_exhibit(
    name: str, title: str, caption: str, numbers: pd.DataFrame, shown: pd.DataFrame | None = None
) -> Exhibit:
    shown = numbers if shown is None else shown
    if len(shown) > MOST_TABLE_ROWS:
        caption += f" The first {MOST_TABLE_ROWS} of {len(shown):,} rows are shown."
    table = shown.head(MOST_TABLE_ROWS).map(cell_text)
    return Exhibit(name, title, caption, {f"{name}.csv": csv_bytes(numbers)}, table)


def sentence(note: str) -> str:
    return f"{note[0].upper()}{note[1:]}."


def cell_text(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        size = abs(round(value, 4))
        if size >= 100:
            return f"{value:,.1f}"
        return f"{value:.4f}" if size < 1 else f"{value:.2f}"
    return str(value)


@dataclass
class Page:
    title: str
    task: str = ""
    summary: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # lesser than notices
    methods: list[str] = field(default_factory=list)
    sections: dict[str, list[Exhibit]] = field(default_factory=dict)
    footer: str = ""
    second: str = ""  # the file of the second page, if there is one

    def write(self, folder: Path, part: str | None = None, name: str = "report") -> Path:
        """The page on one `part` has a name, and a folder of figures, of its own."""
        suffix = ""
        if part is not None:
            suffix = (
                f"-{re.sub(r'[^a-z0-9.]+', '-', part.lower())[:60]}-{fingerprint({'': part})[:4]}"
            )
        sections = {
            title: [each.encoded_as(FOR_A_PAPER) for each in exhibits]
            for title, exhibits in self.sections.items()
            if exhibits
        }
        for exhibits in sections.values():
            for exhibit in exhibits:
                for file, content in exhibit.files.items():
                    write_file(folder / f"figures{suffix}" / file, content)
        source = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
        template = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined
        ).from_string(source)
        headline = sections.pop(HEADLINE, [])
        html = template.render(page=self, headline=headline, sections=sections, version=__version__)
        write_file(path := folder / f"{name}{suffix}.html", html.encode())
        return path
