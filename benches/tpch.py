"""Measures TPC-H beside DuckDB on its own storage, and checks every answer against it."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import corpus
import duckdb
from harness import PROGRAM, begin, options, print_table, seconds, verdict
from sql_side import launch
from tpch_queries import QUERIES
from wire import connect

TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
PASSES = 5

Rows = Sequence[Sequence[Any]]


def parquet(table: str, scale: float) -> Path:
    path = corpus.ROOT / f"tpch-{scale:g}" / f"{table}.parquet"
    if not path.exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "parquet", f"-s{scale}", f"--tables={table}", f"-o{path.parent}"], check=True)
    return path


def load(http_port: int, scale: float) -> None:
    for table in TABLES:
        command = [PROGRAM, "load", "--port", http_port, "--create", table, parquet(table, scale)]
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def is_same(ours: object, theirs: object) -> bool:
    """A quotient is a rounded decimal here, as in MySQL, and a double there."""
    if isinstance(ours, Decimal) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12, abs_tol=10.0 ** int(ours.as_tuple().exponent))
    return ours == theirs


def check(number: int, ours: Rows, theirs: Rows) -> None:
    cells = (pair for rows in zip(ours, theirs, strict=True) for pair in zip(*rows, strict=True))
    if not ours or not all(is_same(*pair) for pair in cells):
        raise AssertionError(f"Q{number} gives {ours[:3]}, and DuckDB {theirs[:3]}")


def times(numbers: list[int], scale: float) -> Iterator[list[float]]:
    """For each query, Hearth's and DuckDB's."""

    def ours(sql: str) -> Rows:
        cursor.execute(sql)
        return cursor.fetchall()

    def theirs(sql: str) -> Rows:
        return list(peer.execute(sql).fetchall())

    with launch(PROGRAM) as (_, ports), tempfile.TemporaryDirectory() as scratch:
        load(ports["http"], scale)
        cursor = connect(ports["mysql"]).cursor()
        with duckdb.connect(f"{scratch}/tpch.duckdb", config={"threads": os.cpu_count() or 1}) as peer:
            for table in TABLES:
                ours(f"ADMIN COMPACT TABLE {table}")
                peer.execute(f"CREATE TABLE {table} AS FROM read_parquet(?)", [str(parquet(table, scale))])
            peer.execute("CHECKPOINT")
            for number in numbers:
                sql = QUERIES[number]
                check(number, ours(sql), theirs(sql))
                rounds = [[seconds(partial(run, sql)) for run in (ours, theirs)] for _ in range(PASSES)]
                yield [statistics.median(side) for side in zip(*rounds, strict=True)]


def rows(numbers: list[int], scale: float) -> Iterator[tuple[str, ...]]:
    every = []
    for number, (ours, theirs) in zip(numbers, times(numbers, scale), strict=True):
        every.append((ours, theirs))
        yield f"Q{number}", f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{ours / theirs:.2f}x"
    ours, theirs = map(sum, zip(*every, strict=True))
    target = verdict("1.5x at most", ours <= 1.5 * theirs)
    yield "All", f"{ours * 1e3:,.0f}", f"{theirs * 1e3:,.0f}", f"{ours / theirs:.2f}x; {target}"
    yield "Geometric mean", "", "", f"{statistics.geometric_mean(ours / theirs for ours, theirs in every):.2f}x"


def main() -> None:
    parser = options(__doc__, queries=[str(number) for number in QUERIES])
    parser.add_argument("--scale", type=float, default=1, help="the scale factor")
    arguments = parser.parse_args()
    begin(f"DuckDB {duckdb.__version__}")
    print_table(rows(list(map(int, arguments.queries)), arguments.scale), "Query", "Hearth, ms", "DuckDB, ms", "Ratio")


if __name__ == "__main__":
    main()
