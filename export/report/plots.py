"""The report's plots. Each takes arrays and gives a figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import BLOCKS
from edge.vision.alignment import CROP
from export.evaluation.metrics import Rate

WIDTH = 10  # inches
GREY, BLUE, ORANGE = "#7a8494", "#1769c2", "#d9730d"

Array = NDArray[Any]
Curves = Mapping[str, tuple[Array, Array]]


def _panels(count: int, height: float, rows: int = 1, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    panels = list(figure.subplots(rows, count // rows, squeeze=False, **sharing).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, panels


def curves(by_title: Mapping[str, Curves], across: str, up: str, *, log: bool = True) -> Figure:
    """A panel for each title. The first curve is the baseline."""
    figure, panels = _panels(len(by_title), 2.9, sharey=True)
    for panel, (title, lines) in zip(panels, by_title.items(), strict=True):
        for colour, (label, (x, y)) in zip((GREY, BLUE), lines.items(), strict=True):
            panel.plot(x, 100 * y, color=colour, label=label, marker=None if log else "o", markersize=3)
        panel.set(xscale="log" if log else "linear")
        panel.set_title(title, fontsize=10)
        panel.grid(alpha=0.25)
    panels[0].set_ylabel(up, fontsize=9)
    panels[0].legend(fontsize=8, frameon=False)
    figure.supxlabel(across, fontsize=9)
    return figure


def distributions(by_pattern: Mapping[str, tuple[Array, Array, float]]) -> Figure:
    """Genuine scores, impostor scores and the threshold, for each pattern."""
    figure, panels = _panels(len(by_pattern), 2.5, sharex=True)
    bins = np.linspace(-0.4, 1, 57).tolist()
    for panel, (title, (genuine, impostors, threshold)) in zip(panels, by_pattern.items(), strict=True):
        for scores, colour, label in ((impostors, GREY, "impostors"), (genuine, BLUE, "genuine")):
            panel.hist(
                scores, bins, weights=np.full(len(scores), 1 / len(scores)), color=colour, alpha=0.7, label=label
            )
        panel.axvline(threshold, color=ORANGE, linewidth=1, label="threshold")
        panel.set_title(title, fontsize=10)
        panel.set_yticks([])
    figure.legend(*panels[0].get_legend_handles_labels(), fontsize=8, frameon=False, loc="outside upper right", ncols=3)
    figure.supxlabel("cosine", fontsize=9)
    return figure


def sweep(by_method: Mapping[str, Mapping[float, float]], chosen: float) -> Figure:
    figure, (panel,) = _panels(1, 3.4)
    for method, errors in by_method.items():
        panel.plot(100 * np.array(list(errors)), 100 * np.array(list(errors.values())), "o-", ms=3, label=method)
    without = 100 * next(iter(by_method.values()))[0]
    panel.axhline(without, color=GREY, linestyle=":", label="no masks")
    panel.axhline(100 * chosen, color="black", linestyle="--", linewidth=1, label="shipped, a ratio for each row")
    panel.set_ylim(max(100 * chosen - without / 10 - 0.5, 0), without * 1.5 + 1)
    panel.set_xlabel("elements that a block drops, %", fontsize=9)
    panel.set_ylabel("false rejects, %", fontsize=9)
    panel.legend(fontsize=8, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def grids(by_row: Mapping[str, Array], titles: Sequence[str], scale: str) -> Figure:
    """Rows of small maps, (columns, height, width), on one colour scale."""
    figure, panels = _panels(len(by_row) * len(titles), 0.5 + 1.1 * len(by_row), len(by_row))
    maps = np.concatenate(list(by_row.values()))
    top = max(float(np.quantile(maps, 0.99)), 1e-6)
    for place, (panel, values) in enumerate(zip(panels, maps, strict=True)):
        picture = panel.imshow(values, vmin=0, vmax=top, cmap="magma")
        row, column = divmod(place, len(titles))
        panel.set(xticks=[], yticks=[])
        panel.set_title("" if row else titles[column], fontsize=9)
        panel.set_ylabel("" if column else list(by_row)[row], fontsize=8)
    figure.colorbar(picture, ax=panels, pad=0.01).set_label(scale, fontsize=8)
    return figure


def overlays(crops: Array, chances: Array, covered: Array, geometry: BlockGeometry, rows: int) -> Figure:
    """BGR faces, the FCN's outline of what covers them, and the blocks, (faces, 9), that count as covered."""
    figure, panels = _panels(len(crops), rows * rows * WIDTH / len(crops), rows)
    extent = (0, CROP, CROP, 0)
    for panel, crop, chance, flags in zip(panels, crops, chances, covered, strict=True):
        panel.imshow(crop[..., ::-1], extent=extent)
        panel.imshow(np.dstack([np.ones_like(chance), 0 * chance, 0.6 + 0 * chance, 0.45 * chance]), extent=extent)
        for block in range(BLOCKS):
            colour, width = ("yellow", 1.5) if flags[block] else ("white", 0.3)
            corner, side = geometry.box(block)[:2], geometry.side
            panel.add_patch(Rectangle(corner, side, side, fill=False, color=colour, linewidth=width))
        panel.set_axis_off()
    return figure


def groups(by_measure: Mapping[str, Mapping[str, Rate]]) -> Figure:
    names = list(next(iter(by_measure.values())))
    figure, panels = _panels(len(by_measure), 1 + 0.22 * len(names), sharey=True)
    for panel, (measure, rates) in zip(panels, by_measure.items(), strict=True):
        panel.barh(range(len(names)), [100 * rate.share for rate in rates.values()], color=BLUE)
        panel.set_title(f"{measure}, %", fontsize=10)
        panel.grid(axis="x", alpha=0.25)
    panels[0].set_yticks(range(len(names)), names, parse_math=False)
    panels[0].invert_yaxis()
    return figure
