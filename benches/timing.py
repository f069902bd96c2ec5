"""How every engine is measured: at its own narrowest probe that reaches the recall target, in alternating passes."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from corpus import DataSet

K = 10
RECALL_TARGET = 0.95
BUILD_THREADS = 2
PASSES = 7


@dataclass(frozen=True)
class Pass:
    """Every query of a data set, one at a time."""

    seconds: float
    ids: Sequence[Sequence[int]]

    def recall(self, data: DataSet) -> float:
        truth = data.truth[:, :K].tolist()
        return statistics.fmean(len(set(ids) & set(true)) / K for ids, true in zip(self.ids, truth, strict=True))


Search = Callable[[int], Pass]
"""Makes a pass at a probe width."""


@dataclass(frozen=True)
class Timing:
    nprobe: int
    """Or whatever else widens the search."""
    recall: float
    seconds_per_query: float

    def __str__(self) -> str:
        return f"{self.seconds_per_query * 1e6:,.0f} µs (width {self.nprobe}, recall {self.recall:.3f})"


def narrowest(search: Search, data: DataSet, widest: int) -> int:
    """The least width that reaches the target, to within a 32nd. Failing that, the widest."""

    def reaches(width: int) -> bool:
        return search(width).recall(data) >= RECALL_TARGET

    short, enough = 0, min(16, widest)
    while not reaches(enough):
        if enough == widest:
            return widest
        short, enough = enough, min(2 * enough, widest)
    while enough - short > max(1, enough // 32):
        middle = (short + enough) // 2
        short, enough = (short, middle) if reaches(middle) else (middle, enough)
    return enough


def timed(runs: Sequence[tuple[Search, int]], data: DataSet, passes: int = PASSES) -> list[Timing]:
    """Each engine's median pass at its width. They take turns, so that a busy machine slows them alike."""
    rounds = [[search(width) for search, width in runs] for _ in range(passes)]
    return [
        Timing(width, own[0].recall(data), statistics.median(it.seconds for it in own) / len(data.queries))
        for (_, width), own in zip(runs, zip(*rounds, strict=True), strict=True)
    ]


def race(searches: Sequence[Search], data: DataSet, widest: int) -> list[Timing]:
    timings = timed([(search, narrowest(search, data, widest)) for search in searches], data)
    if any(timing.recall < RECALL_TARGET - 0.001 for timing in timings):
        raise RuntimeError(f"a search of {data.name} misses a recall of {RECALL_TARGET}")
    return timings


def fastest(variants: Mapping[str, tuple[Search, int]], data: DataSet) -> tuple[str, Search, int]:
    """Of some ways to search, each with its widest, the fastest that reaches the target, or else the nearest to it."""
    runs = [(search, narrowest(search, data, widest)) for search, widest in variants.values()]
    ranks = [
        (-min(it.recall, RECALL_TARGET), it.seconds_per_query) for it in timed(runs, data, 1 if len(runs) == 1 else 3)
    ]
    best = ranks.index(min(ranks))
    return list(variants)[best], *runs[best]


def curve(search: Search, width: int, data: DataSet, widest: int) -> list[Timing]:
    """Around a width."""
    widths = sorted({min(widest, max(1, round(width * factor))) for factor in (0.25, 0.5, 1, 2, 4)})
    return timed([(search, width) for width in widths], data, 1)
