"""Measures the `index` crate beside the indexes of FAISS."""

import sys
from dataclasses import dataclass, field

import charts
import corpus
import faiss_side
from corpus import NLISTS, DataSet
from faiss_side import Faiss, Variants
from harness import begin, lead, options, print_table
from index_side import hearth_index
from timing import BUILD_THREADS, Timing, curve, fastest, timed


@dataclass
class Results:
    searches: list[tuple[str, ...]] = field(default_factory=list)
    builds: list[tuple[str, ...]] = field(default_factory=list)
    scanned: list[float] = field(default_factory=list)
    memory: float = 0
    """Both in bytes a second. Other machines on a host slow its memory at times, so the best reading counts."""
    curves: dict[str, charts.Curves] = field(default_factory=dict)
    kernel: str = ""


def cells(timing: Timing) -> tuple[str, ...]:
    return str(timing.nprobe), f"{timing.recall:.3f}", f"{timing.seconds_per_query * 1e6:,.0f}"


def measure(data: DataSet, results: Results) -> None:
    nlist = NLISTS[data.name]
    peer = Faiss(data, nlist)
    with hearth_index(data, nlist) as index:
        engines: dict[str, Variants] = {
            "Hearth": {"": (index.search, nlist)},
            "IVFFlat": {"": (peer.ivf_flat, nlist)},
            "HNSW": peer.hnsw(),
            "Fast-scan": peer.fast_scan(),
            "RaBitQ": peer.rabitq(),
        }
        best = {engine: fastest(variants, data) for engine, variants in engines.items()}
        timings = timed([(search, width) for _, search, width in best.values()], data)
        results.curves[data.name] = {it: curve(search, width, data, nlist) for it, (_, search, width) in best.items()}
        scanned, memory = index.bandwidth(nlist // 4)
    for (engine, (variant, *_)), timing in zip(best.items(), timings, strict=True):
        gap = lead(timings[0].seconds_per_query, timing.seconds_per_query, 7 if engine == "IVFFlat" else 1)
        name, gap = (f"`{data.name}`", "") if engine == "Hearth" else ("", gap)
        results.searches.append((name, engine + (f": {variant}" if variant else ""), *cells(timing), gap))
    results.kernel, results.memory = index.kernel, max(results.memory, memory)
    results.scanned.append(scanned)
    results.builds.append(
        (
            f"`{data.name}`",
            f"{index.build_seconds:.1f} s / {peer.build_seconds:.1f} s",
            lead(index.build_seconds, peer.build_seconds, 3 if data.name == "sift" else 1),
            f"{index.memory_bytes / 1e6:,.0f} MB / {peer.memory_bytes / 1e6:,.0f} MB",
        )
    )


def main() -> None:
    results = Results()
    for name in options(__doc__, sets=NLISTS).parse_args().sets:
        print(f"measuring {name}", file=sys.stderr)
        measure(corpus.load(name), results)
    begin(f"faiss-cpu {faiss_side.VERSION}", f"the `{results.kernel}` kernel")
    print_table(results.searches, "Set", "Index", "Width", "Recall", "µs", "Hearth's lead")
    charts.draw("index", results.curves)
    build = f"Build on {BUILD_THREADS} threads: Hearth / IVFFlat"
    shares = [f"{it / 1e9:.1f} GB/s: {it / results.memory:.0%}" for it in results.scanned]
    rows = [(*row, share) for row, share in zip(results.builds, shares, strict=True)]
    print_table(rows, "Set", build, "Lead", "Memory", f"Codes scanned, against {results.memory / 1e9:.1f} GB/s")


if __name__ == "__main__":
    main()
