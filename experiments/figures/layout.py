"""A grid of panels, a condition each, with one legend above and shared axes."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from hetevidence_gym.experiments.figures.style import style

COLUMNS = 5
# All sizes are in inches. A fixed layout draws several times faster than a computed one.
_PAGE_WIDTH, _COLOUR_BAR = 7.2, 0.75  # a journal's two columns; a colour bar comes on top
_LEFT, _TOP, _BOTTOM = 0.58, 0.72, 0.52
_LEGEND_WIDTH, _TITLE_HEIGHT, _LETTERS_AN_INCH = 4.6, 0.32, 18
_OVERHANG = 0.1  # of the first or last label of an x axis, beyond its panel
_TICK_LENGTH, _BELOW_NUMBERS = 0.06, 0.22
_MOST_GAPS_BETWEEN_TICKS = 4  # ticks take half the time of drawing
Box = tuple[float, float, float, float]  # left, top, width and height


class Tile(NamedTuple):
    """One panel with its y axis. A piece is a box of the figure, and where its left edge goes."""

    width: float
    height: float
    pieces: Sequence[tuple[Box, float]]


class PanelFigure(Figure):
    """A narrow page shows a wide figure as its legend and its tiles."""

    legend_box: Box | None = None
    tiles: Sequence[Tile] = ()

    def _repr_png_(self) -> bytes:
        """A notebook shows a figure by itself only once pyplot has been used."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


@dataclass(frozen=True)
class _Grid:
    rows: int
    columns: int
    share: bool  # the y axis
    small: bool
    right: float = _OVERHANG

    @property
    def panel_width(self) -> float:
        gaps = (self.columns - 1) * (_OVERHANG + (_OVERHANG if self.share else _LEFT))
        return min((_PAGE_WIDTH - _LEFT - _OVERHANG - gaps) / self.columns, 4.0)

    @property
    def panel_height(self) -> float:
        return {1: 2.2, 2: 2.1, 3: 1.4}.get(self.columns, 1.05) * (0.7 if self.small else 1)

    @property
    def across(self) -> float:
        """From one panel's left edge to the next one's."""
        return self.panel_width + _OVERHANG + (_OVERHANG if self.share else _LEFT)

    @property
    def down(self) -> float:
        return self.panel_height + _BOTTOM + _TITLE_HEIGHT

    @property
    def width(self) -> float:
        return _LEFT + (self.columns - 1) * self.across + self.panel_width + self.right

    @property
    def height(self) -> float:
        return _TOP + (self.rows - 1) * self.down + self.panel_height + _BOTTOM

    @property
    def margins(self) -> dict[str, float]:
        return {
            "left": _LEFT / self.width,
            "right": 1 - self.right / self.width,
            "top": 1 - _TOP / self.height,
            "bottom": _BOTTOM / self.height,
            "wspace": self.across / self.panel_width - 1,
            "hspace": self.down / self.panel_height - 1,
        }

    def _tile_of(self, pieces: Sequence[tuple[Box, float]]) -> Tile:
        return Tile(_LEFT + self.panel_width + _OVERHANG, self.down, pieces)

    def tile(self, index: int) -> Tile:
        row, column = divmod(index, self.columns)
        left, top = _LEFT + column * self.across, _TOP + row * self.down - _TITLE_HEIGHT
        if not self.share or column == 0:
            whole = left - _LEFT, top, _LEFT + self.panel_width + _OVERHANG, self.down
            return self._tile_of([(whole, 0)])
        panel = left - _OVERHANG, top, self.panel_width + 2 * _OVERHANG, self.down
        # The row's y axis is laid over it, but stops short of the first panel's own x labels.
        label = 0, top, _LEFT - _OVERHANG, self.down
        numbers = 0, top, _LEFT - _TICK_LENGTH, _TITLE_HEIGHT + self.panel_height + _TICK_LENGTH
        return self._tile_of([(panel, _LEFT - _OVERHANG), (label, 0), (numbers, 0)])

    @property
    def colour_bar(self) -> Box:
        """As Matplotlib takes it: from the bottom left, in shares of the figure."""
        left, width, height = self.width - self.right + _OVERHANG + 0.04, self.width, self.height
        return left / width, _BOTTOM / height, 0.1 / width, self.panel_height / height

    @property
    def colour_bar_tile(self) -> Tile:
        left, top = self.width - self.right + _OVERHANG, self.height - self.down
        box = left, top, _COLOUR_BAR, self.down
        return self._tile_of([(box, 0)])


def panel_grid(
    panels: Mapping[str, Callable[[Axes], Any]],
    share: bool = True,
    columns: int = COLUMNS,
    small: bool = False,
) -> Figure:
    """Each function draws one panel. One that returns a colour-mapped artist gets a colour bar."""
    columns = min(len(panels), columns)
    grid = _Grid(math.ceil(len(panels) / columns), columns, share, small)
    with style():
        figure = PanelFigure((grid.width, grid.height))
        axes = figure.subplots(
            grid.rows, columns, squeeze=False, sharey=share, gridspec_kw=grid.margins
        ).ravel()
        for ax in axes[len(panels) :]:
            ax.remove()
        legend: dict[str, Any] = {}
        mapped = []
        for index, (ax, (title, draw)) in enumerate(zip(axes, panels.items(), strict=False)):
            ax.locator_params(nbins=_MOST_GAPS_BETWEEN_TICKS)
            if (artist := draw(ax)) is not None:
                mapped.append(artist)
            ax.set_title(_fitted(title, grid.panel_width), y=1.0, pad=4)
            ax.set_xlabel(_fitted(ax.get_xlabel(), grid.panel_width + _OVERHANG))
            is_labelled = not (share and index % columns)
            ax.set_ylabel(_fitted(ax.get_ylabel(), grid.panel_height + 0.5) * is_labelled)
            _place_labels(ax, grid)
            handles, labels = ax.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        if mapped:
            grid = replace(grid, right=_OVERHANG + _COLOUR_BAR)
            figure.set_size_inches(grid.width, grid.height)
            figure.subplots_adjust(**grid.margins)
            _add_colour_bar(figure, mapped, grid.colour_bar)
        if legend:
            _add_legend(figure, legend)
        if columns > 1:
            figure.tiles = [grid.tile(index) for index in range(len(panels))]
            if mapped:
                figure.tiles.append(grid.colour_bar_tile)
    return figure


def _fitted(text: str, inches: float) -> str:
    """On two lines if need be, which break at a comma if there is one."""
    width = int(inches * _LETTERS_AN_INCH)
    if len(text) > width and max(map(len, parts := text.split(", ", 1))) <= width:
        return ",\n".join(parts)
    return textwrap.fill(text, width, max_lines=2, placeholder="…")


def _place_labels(ax: Axes, grid: _Grid) -> None:
    """Where their places are known. Matplotlib would measure all the ticks again to find them."""
    if not ax.get_ylabel():
        ax.yaxis.set_label_coords(0, 0.5)
    if isinstance(ax.xaxis.get_major_formatter(), ScalarFormatter):
        ax.xaxis.set_label_coords(0.5, -_BELOW_NUMBERS / grid.panel_height)


def _add_legend(figure: PanelFigure, handles: Mapping[str, Any]) -> None:
    is_long = len(handles) >= 10
    figure.legend(
        handles.values(),
        list(handles),
        loc="upper center",
        ncols=5 if is_long else 3,
        borderaxespad=0,
        columnspacing=1,
        handletextpad=0.4,
    )
    width = min(figure.get_figwidth(), _LEGEND_WIDTH * (2 if is_long else 1))
    height = min(0.1 + 0.17 * math.ceil(len(handles) / 3), _TOP - _TITLE_HEIGHT)
    figure.legend_box = (figure.get_figwidth() - width) / 2, 0, width, height


def _add_colour_bar(figure: Figure, mapped: Sequence[Any], place: Box) -> None:
    """One scale serves all panels."""
    limits = [limit for artist in mapped for limit in artist.get_clim() if limit is not None]
    for artist in mapped:
        artist.set_norm(Normalize(min(limits, default=0), max(limits, default=1)))
    figure.colorbar(mapped[0], cax=figure.add_axes(place), label=mapped[0].get_label().lstrip("_"))
