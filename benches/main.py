"""Runs the benchmarks. With no section it runs them all, and writes their tables and charts into docs/benchmarks.md."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import CHECKOUT

PAGE = CHECKOUT / "docs/benchmarks.md"
SECTIONS = "index peers serving search scale hundred tpch overload changes loading tiers cluster state".split()
PROGRAMS = [["--bin", "hearth"], ["--package", "hearth-index", "--example", "measure"]]


def run(section: str, arguments: list[str], writes: bool) -> str | None:
    """What the section prints, unless it fails. It draws its charts only if it is told where."""
    command = [sys.executable, str(Path(__file__).with_name(f"{section}.py")), *arguments]
    environment = {**os.environ, **({"HEARTH_CHARTS": str(PAGE.parent / "charts")} if writes else {})}
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    return None if process.returncode else "".join(lines)


def write(section: str, text: str) -> None:
    block = re.compile(f"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, count = block.subn(lambda found: f"{found[1]}{text}\n{found[2]}", PAGE.read_text())
    if count != 1:
        sys.exit(f"{PAGE} has no place for {section}")
    PAGE.write_text(page)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("--no-build", action="store_true", help="use the release programs that are already built")
    parser.add_argument("--write", action="store_true", help="write one section's results into the page too")
    parser.add_argument("section", nargs="?", choices=SECTIONS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the section's own; try --help")
    chosen = parser.parse_args()
    for program in [] if chosen.no_build or "--help" in chosen.arguments else PROGRAMS:
        subprocess.run(["cargo", "build", "--release", "--locked", *program], cwd=CHECKOUT, check=True)
    writes = chosen.write or not chosen.section
    failed = []
    for section in [chosen.section] if chosen.section else SECTIONS:
        text = run(section, chosen.arguments, writes)
        if text is None:
            failed.append(section)
        elif writes:
            write(section, text)
    if failed:
        sys.exit(f"these sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
