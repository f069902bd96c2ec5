"""Measures loading TPC-H's lineitem from CSV, and fetching it through ADBC, beside DuckDB. Prints a Markdown table."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import corpus
import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_flightsql import dbapi
from harness import PROGRAM, Row, begin, options, print_table, seconds, verdict
from sql_side import launch, peak_memory_bytes

PASSES = 3
MEMORY_LIMIT_MIB = 1024
CREATE = """CREATE TABLE lineitem (
    l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT, l_quantity DECIMAL(15, 2),
    l_extendedprice DECIMAL(15, 2), l_discount DECIMAL(15, 2), l_tax DECIMAL(15, 2), l_returnflag TEXT,
    l_linestatus TEXT, l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, l_shipinstruct TEXT, l_shipmode TEXT,
    l_comment TEXT)"""
CHECK = "SELECT count(*), sum(l_extendedprice), max(l_shipdate), sum(length(l_comment)) FROM lineitem"


def lineitem(kind: str, scale: float) -> Path:
    path = corpus.ROOT / f"tpch-{scale:g}" / f"lineitem.{kind}"
    if not path.exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, kind, f"-s{scale}", "--tables=lineitem", f"-o{path.parent}"], check=True)
    return path


@dataclass
class Hearth:
    program: Path
    pid: int
    http_port: int
    cursor: Any

    def load(self, *files: Path) -> None:
        command = [str(self.program), "load", "--port", str(self.http_port), "lineitem", *map(str, files)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def fetch(self, sql: str) -> pa.Table:
        self.cursor.execute(sql)
        return self.cursor.fetch_arrow_table()


@contextmanager
def hearth(program: Path, *flags: str) -> Iterator[Hearth]:
    with (
        launch(program, *flags) as (pid, ports),
        dbapi.connect(f"grpc://127.0.0.1:{ports['flight']}", autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute(CREATE)
        yield Hearth(program, pid, ports["http"], cursor)


def compared(name: str, rounds: list[tuple[float, float]], most: float) -> Row:
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    figures = f"{ours:.2f} s, against DuckDB's {theirs:.2f} s: {ours / theirs:.2f}x"
    return name, figures, verdict(f"{most}x at most", ours / theirs <= most)


def load(program: Path, scale: float) -> Iterator[Row]:
    def one_round(csv: Path) -> tuple[float, float]:
        with hearth(program) as server:
            ours, [answer] = seconds(lambda: server.load(csv)), server.fetch(CHECK).to_pylist()
        with tempfile.TemporaryDirectory() as directory, duckdb.connect(f"{directory}/peer.db") as peer:
            peer.execute(CREATE)
            theirs = seconds(lambda: peer.execute(f"COPY lineitem FROM '{csv}' (HEADER)"))
            if peer.execute(CHECK).fetchone() != tuple(answer.values()):
                raise AssertionError("the tables differ")
        return ours, theirs

    csv = lineitem("csv", scale)
    yield compared(f"Loading {csv.stat().st_size / 1e6:,.0f} MB of CSV", [one_round(csv) for _ in range(PASSES)], 1.5)


def fetch(program: Path, scale: float) -> Iterator[Row]:
    def summary(table: pa.Table) -> tuple[int, int, object]:
        return table.num_rows, table.num_columns, pc.sum(table["l_extendedprice"]).as_py()

    parquet = lineitem("parquet", scale)
    with hearth(program) as server, duckdb.connect() as peer:
        server.load(parquet)
        server.cursor.execute("ADMIN COMPACT TABLE lineitem")
        sides: tuple[Callable[[], pa.Table], ...] = (
            lambda: server.fetch("SELECT * FROM lineitem"),
            lambda: peer.sql(f"SELECT * FROM '{parquet}'").to_arrow_table(),
        )
        ours, theirs = (summary(side()) for side in sides)
        if ours != theirs:
            raise AssertionError("the results differ")
        rounds = [(seconds(sides[0]), seconds(sides[1])) for _ in range(PASSES)]
    yield compared(f"Fetching {ours[0]:,} rows into Arrow", rounds, 2)


def memory(program: Path, scale: float) -> Iterator[Row]:
    def peak_mib(copies: int) -> float:
        with hearth(program, "--memory-limit", f"{MEMORY_LIMIT_MIB}MiB") as server:
            server.load(*[lineitem("csv", scale)] * copies)
            return (peak_memory_bytes(server.pid) or float("nan")) / 2**20

    one, ten = peak_mib(1), peak_mib(10)
    yield (
        f"Peak memory in loading ten copies, under `--memory-limit {MEMORY_LIMIT_MIB}MiB`",
        f"{ten:.0f} MiB, against {one:.0f} MiB for one: {ten / one:.2f}x",
        verdict("1.5x at most, and inside the limit", ten / one <= 1.5 and ten <= MEMORY_LIMIT_MIB),
    )


def main() -> None:
    parts = {part.__name__: part for part in (load, fetch, memory)}
    parser = options(__doc__, parts=parts)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor")
    arguments = parser.parse_args()
    begin(f"DuckDB {duckdb.__version__}")
    print_table(row for part in arguments.parts for row in parts[part](PROGRAM, arguments.scale))


if __name__ == "__main__":
    main()
