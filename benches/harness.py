"""What every section shares: the programs, the description of the machine, and rows of Markdown."""

import argparse
import os
import platform
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")).resolve() / "release"
PROGRAM = Path(os.environ.get("HEARTH_BINARY", RELEASE / "hearth"))
MEASURE = RELEASE / "examples/measure"

Row = tuple[str, str, str]
"""The measure, the figure, and the target."""


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def lead(ours: float, theirs: float, target: float) -> str:
    """Of two times."""
    ratio = theirs / ours
    if ratio >= target:
        return f"{ratio:.1f}x"
    # A miss must not round up to its target.
    return f"{min(ratio, target - 0.1):.1f}x, **under {target:g}x**"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    rustc = subprocess.check_output(["rustc", "--version"], cwd=CHECKOUT, text=True).split()[1]
    return f"{cpu}, {os.cpu_count()} cores, {memory:.0f} GiB; Rust {rustc}"


def begin(*versions: str) -> None:
    print("; ".join([machine(), *versions]) + ".", flush=True)


def print_table(rows: Iterable[Iterable[object]], *header: str) -> None:
    """Prints each row as it comes."""
    header = header or ("Measure", "Result", "Target")
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def options(description: str | None, **choices: Iterable[str]) -> argparse.ArgumentParser:
    """Each keyword is an option that picks some of its values, and by default all."""
    parser = argparse.ArgumentParser(description=description)
    for name, values in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=list(values), default=list(values), help="default: all")
    return parser
