"""A grid of panels, a condition each, with one legend above and shared axes."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from hetevidence_gym.experiments.figures.style import style

COLUMNS = 5
_LEGEND_INCHES, _TITLE_INCHES = 7.4, 0.37
Box = tuple[float, float, float, float]  # left, top, width and height, in inches


class PanelFigure(Figure):
    """A narrow page shows a wide figure as tiles. Each is some of its boxes, side by side."""

    legend_box: Box | None = None
    tiles: Sequence[Sequence[Box]] = ()

    def _repr_png_(self) -> bytes:
        """A notebook shows a figure by itself only once pyplot has been used."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def panel_grid(
    panels: Mapping[str, Callable[[Axes], Any]],
    share: bool = True,
    columns: int = COLUMNS,
    small: bool = False,
) -> Figure:
    """Each function draws one panel. One that returns a colour-mapped artist gets a colour bar."""
    columns = min(len(panels), columns)
    rows = math.ceil(len(panels) / columns)
    # In inches. A fixed layout draws several times faster than a computed one.
    panel_width, panel_height = (
        (2.1, 1.8) if columns > 2 else (3.8, 2.5) if columns > 1 else (5.6, 2.8)
    )
    panel_height *= 0.6 if small else 1
    gap, left, right, top, bottom, between = (0.22 if share else 0.8), 0.8, 0.9, 0.95, 0.55, 0.85
    between = 0.5 if small else between
    width = left + columns * panel_width + (columns - 1) * gap + right
    height = top + rows * panel_height + (rows - 1) * between + bottom
    with style():
        figure = PanelFigure((width, height))
        margins = {
            "left": left / width,
            "right": 1 - right / width,
            "top": 1 - top / height,
            "bottom": bottom / height,
            "wspace": gap / panel_width,
            "hspace": between / panel_height,
        }
        axes = figure.subplots(
            rows, columns, squeeze=False, sharey=share, gridspec_kw=margins
        ).ravel()
        for ax in axes[len(panels) :]:
            ax.remove()
        legend: dict[str, Any] = {}
        mapped = []
        for index, (ax, (title, draw)) in enumerate(zip(axes, panels.items(), strict=False)):
            if (artist := draw(ax)) is not None:
                mapped.append(artist)
            lines = textwrap.fill(title, int(panel_width * 14), max_lines=2, placeholder="…")
            ax.set_title(lines, y=1.0)
            if share and index % columns:
                ax.set_ylabel("")
            if small and index + columns < len(panels):
                ax.set_xlabel("")
            handles, labels = ax.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        if legend:
            entries = list(legend.values()), list(legend)
            figure.legend(*entries, loc="upper center", ncols=3 if len(legend) < 10 else 6)
            wide = min(width, _LEGEND_INCHES * (1 if len(legend) < 10 else 2))
            figure.legend_box = (
                (width - wide) / 2,
                0,
                wide,
                min(0.2 + 0.19 * math.ceil(len(legend) / 3), top - 0.35),
            )
        tiles = []
        for row, column in (divmod(index, columns) for index in range(len(panels) * (columns > 2))):
            x, y = (
                left + column * (panel_width + gap),
                top + row * (panel_height + between) - _TITLE_INCHES,
            )
            axis = (0 if share else x - left), y, left - 0.06, panel_height + between
            tiles.append([axis, (x - 0.06, y, panel_width + 0.17, panel_height + between)])
        figure.tiles = tiles
        if mapped:
            bar = (
                width - right,
                height - bottom - panel_height - _TITLE_INCHES,
                right,
                panel_height + between,
            )
            if tiles:
                tiles.append([bar])
            limits = [
                limit for artist in mapped for limit in artist.get_clim() if limit is not None
            ]
            for artist in mapped:
                artist.set_norm(Normalize(min(limits, default=0), max(limits, default=1)))
            place = 1 - (right - 0.08) / width, bottom / height, 0.1 / width, panel_height / height
            label = mapped[0].get_label().lstrip("_")
            figure.colorbar(mapped[0], cax=figure.add_axes(place), label=label)
    return figure
