"""Charts of speed against recall."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context, ticker
from matplotlib.figure import Figure
from timing import RECALL_TARGET, K, Timing

Curves = Mapping[str, Sequence[Timing]]
"""By engine."""


def draw(name: str, panels: Mapping[str, Curves]) -> None:
    """Writes the chart and prints a link to it, if there is a page to write."""
    if not (folder := os.environ.get("HEARTH_CHARTS")):
        return
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(4.6 * columns, 3.2 * rows), layout="constrained")
    for number, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for engine, points in curves.items():
            recalls, rates = [it.recall for it in points], [1 / it.seconds_per_query for it in points]
            axes.plot(recalls, rates, marker=".", label=engine, linewidth=2.5 if engine == "Hearth" else 1)
        axes.axvline(RECALL_TARGET, color="grey", linewidth=0.5)
        axes.set(title=title, xlabel=f"Recall@{K}", ylabel="Searches a second", yscale="log", xlim=(0.8, 1))
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    Path(folder).mkdir(exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(Path(folder, f"{name}.svg"), metadata={"Date": None, "Creator": None})
    print(f"\n![Searches a second against recall](charts/{name}.svg)")
