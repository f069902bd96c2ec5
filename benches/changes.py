"""Measures tables that change, beside MariaDB and beside an untouched table, and prints a Markdown table."""

import itertools
import math
import random
import selectors
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import corpus
import mariadb
import numpy as np
import pyarrow.parquet as pq
import sql_side
from corpus import NLISTS, DataSet
from harness import PROGRAM, Row, begin, options, print_table, verdict
from nodes import PATIENCE_SECONDS
from timing import PASSES, K, race
from wire import OK, Wire, affected_rows, binary_row, connect, error_text

CONNECTIONS = 50
PASS_SECONDS = 0.5
CHANGED_TABLE_ROWS = 100_000
LOOKUP_TABLE_ROWS = 1_000_000
LOOKUPS_PER_PASS = 200
SHORT_PASSES = 51
UPSERTED_SHARE = 0.1

COLUMNS = "id BIGINT NOT NULL, n BIGINT, note VARCHAR(64)"
TABLES = {
    "PRIMARY KEY": f"({COLUMNS}, PRIMARY KEY (id))",
    "UNIQUE KEY": f"({COLUMNS}) UNIQUE KEY(id)",
    "DUPLICATE KEY": f"({COLUMNS}) DUPLICATE KEY(id)",
}
DELETES = ["DELETE FROM t WHERE n % 2 = 0", "DELETE FROM t"]


@dataclass
class Traffic:
    """What one pass did. Replies that came after its end count only towards `inserted`."""

    inserts_per_second: float = 0
    client_load: float = 0
    inserted: int = 0
    seconds: float = 0
    affected: list[int] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Engine:
    """Either server, with the table `t`. It counts the rows that `t` should have."""

    def __init__(self, port: int, series: str, stack: ExitStack) -> None:
        self._series = series
        self._cursor = stack.enter_context(connect(port)).cursor()
        self.other, *self._writers = (stack.enter_context(closing(Wire(port))) for _ in range(CONNECTIONS + 1))
        self._selector = stack.enter_context(selectors.DefaultSelector())
        for wire in (self.other, *self._writers):
            self._selector.register(wire.socket, selectors.EVENT_READ, wire)
        self._ids = itertools.count(1)
        self.rows = 0

    def run(self, sql: str) -> Sequence[Sequence[Any]]:
        self._cursor.execute(sql)
        return self._cursor.fetchall()

    def create(self, kind: str, rows: int = 0) -> None:
        self.run("DROP TABLE IF EXISTS t")
        self.run(f"CREATE TABLE t {TABLES[kind]}")
        if rows:
            self.run(f"INSERT INTO t SELECT id, id * 7, concat('note ', id) FROM ({self._series.format(rows)}) ids")
        self._ids, self.rows = itertools.count(rows + 1), rows

    def total(self, aggregate: str, where: str = "TRUE") -> int:
        return int(self.run(f"SELECT {aggregate} FROM t WHERE {where}")[0][0])

    def check_count(self) -> None:
        if (found := self.total("count(*)")) != self.rows:
            raise AssertionError(f"the table has {found:,} rows, and should have {self.rows:,}")

    def _send_insert(self, wire: Wire) -> None:
        number = next(self._ids)
        wire.send_query(b"INSERT INTO t VALUES (%d, %d, 'note %d')" % (number, number * 7, number))

    def insert(self, seconds: float, beside: Iterable[str] = ()) -> Traffic:
        """Inserts on every connection, while one more runs `beside`. Stops after `seconds`, or when those run out."""
        traffic, statements = Traffic(), iter(beside)
        start, cpu_start = time.perf_counter(), time.process_time()
        for wire in self._writers:
            self._send_insert(wire)
        pending, is_over = CONNECTIONS, False
        if statement := next(statements, None):
            self.other.send_query(statement.encode())
            pending += 1
        while pending:
            if not (ready := self._selector.select(PATIENCE_SECONDS)):
                raise TimeoutError(f"{pending} statements got no reply")
            for key, _ in ready:
                wire, reply = key.data, key.data.read()
                if reply[0] != OK:
                    traffic.errors.append(error_text(reply))
                elif wire is self.other:
                    traffic.affected.append(affected_rows(reply))
                else:
                    traffic.inserted += 1
                if is_over:
                    pending -= 1
                elif wire is not self.other:
                    self._send_insert(wire)
                elif statement := next(statements, None):
                    wire.send_query(statement.encode())
                else:
                    pending, seconds = pending - 1, 0
            if not is_over and (elapsed := time.perf_counter() - start) >= seconds:
                is_over, traffic.seconds = True, elapsed
                traffic.inserts_per_second = traffic.inserted / elapsed
                traffic.client_load = (time.process_time() - cpu_start) / elapsed
        self.rows += traffic.inserted
        return traffic


@contextmanager
def engines(program: Path) -> Iterator[tuple[Engine, Engine]]:
    """Hearth and MariaDB, with their data on the same disk."""
    with ExitStack() as stack:
        _, ports = stack.enter_context(sql_side.launch(program))
        hearth = Engine(ports["mysql"], "SELECT value AS id FROM generate_series(1, {})", stack)
        yield hearth, Engine(stack.enter_context(mariadb.serve()), "SELECT seq AS id FROM seq_1_to_{}", stack)


def rate(passes: Iterable[Traffic]) -> float:
    return statistics.median(traffic.inserts_per_second for traffic in passes)


def failures(passes: Iterable[Traffic]) -> list[str]:
    return [error for traffic in passes for error in traffic.errors]


def inserts(program: Path, _scale: float) -> Iterator[Row]:
    with engines(program) as both:
        for kind in TABLES:
            both[0].create(kind)
            both[1].create("PRIMARY KEY")
            rounds = [[engine.insert(PASS_SECONDS) for engine in both] for _ in range(PASSES)]
            ours, theirs = zip(*rounds, strict=True)
            if errors := failures(ours + theirs):
                raise AssertionError(f"{len(errors):,} INSERTs failed, the first with {errors[0]}")
            for engine in both:
                engine.check_count()
            ratio, load = rate(ours) / rate(theirs), max(traffic.client_load for traffic in ours + theirs)
            rates = f"{rate(ours):,.0f} a second, against MariaDB's {rate(theirs):,.0f}"
            yield (
                f"Single-row INSERTs from {CONNECTIONS} connections, {kind}",
                f"{rates}: {ratio:.2f}x; the client used at most {load:.0%} of a core",
                verdict("0.5x", ratio >= 0.5),
            )


def disturb(engine: Engine, rows: int, delete: str | None) -> tuple[Traffic, Traffic]:
    """INSERTs into a new table: alone, and then beside the DELETE or, without one, beside UPDATEs."""
    engine.create("PRIMARY KEY", rows)
    alone = engine.insert(PASS_SECONDS)
    if delete:
        beside = engine.insert(math.inf, [delete])
        engine.rows -= sum(beside.affected)
    else:
        keys, before = random.Random(0), engine.total("sum(n)", f"id <= {rows}")
        updates = (f"UPDATE t SET n = n + 1 WHERE id = {keys.randint(1, rows)}" for _ in itertools.count())
        beside = engine.insert(PASS_SECONDS, updates)
        if engine.total("sum(n)", f"id <= {rows}") != before + len(beside.affected):
            raise AssertionError("the sum differs from that of the UPDATEs that succeeded")
    engine.check_count()
    engine.run("DROP TABLE t")  # Or tidying it would slow the other engine's turn.
    return alone, beside


def share_kept(rounds: Sequence[tuple[Traffic, Traffic]]) -> float:
    alone, beside = zip(*rounds, strict=True)
    return rate(beside) / rate(alone)


def updates(program: Path, scale: float) -> Iterator[Row]:
    rows = math.ceil(CHANGED_TABLE_ROWS * scale)
    with engines(program) as both:
        for delete in (None, *DELETES):
            rounds = [[disturb(engine, rows, delete) for engine in both] for _ in range(PASSES)]
            ours, theirs = zip(*rounds, strict=True)
            alone, beside = zip(*ours, strict=True)
            errors, kept = failures(alone + beside), share_kept(ours)
            seconds = statistics.median(traffic.seconds / max(1, len(traffic.affected)) for traffic in beside)
            yield (
                f"Those INSERTs beside {f'`{delete}`' if delete else 'single-row UPDATEs'}, from {rows:,} rows",
                f"{rate(beside):,.0f} a second, against {rate(alone):,.0f} alone: {kept:.2f}x"
                f" (MariaDB: {share_kept(theirs):.2f}x); {sum(len(traffic.affected) for traffic in beside):,} changes"
                f" took {seconds * 1e3:,.1f} ms each; {len(errors):,} statements failed"
                + (f", the first with {errors[0]}" if errors else ""),
                verdict("0.5x and none fails", kept >= 0.5 and not errors),
            )


def lookup(program: Path, scale: float) -> Iterator[Row]:
    rows, keys = math.ceil(LOOKUP_TABLE_ROWS * scale), random.Random(0)

    def seconds(wire: Wire, statement: int, ids: Sequence[int]) -> float:
        start = time.perf_counter()
        answers = [wire.execute(statement, key) for key in ids]
        elapsed = time.perf_counter() - start
        if answers != [[binary_row(key * 7, f"note {key}")] for key in ids]:
            raise AssertionError("a lookup gave a wrong answer")
        return elapsed / len(ids)

    with engines(program) as (hearth, peer):
        hearth.create("UNIQUE KEY", rows)
        hearth.run("ADMIN COMPACT TABLE t")
        peer.create("PRIMARY KEY", rows)
        prepared = [(side.other, side.other.prepare("SELECT n, note FROM t WHERE id = ?")) for side in (hearth, peer)]
        samples = [[keys.randint(1, rows) for _ in range(LOOKUPS_PER_PASS)] for _ in range(SHORT_PASSES)]
        rounds = [[seconds(wire, statement, ids) for wire, statement in prepared] for ids in samples]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    yield (
        f"Prepared lookup by key in {rows:,} rows",
        f"{ours * 1e6:,.0f} µs, against MariaDB's {theirs * 1e6:,.0f} µs: {ours / theirs:.2f}x",
        verdict("3x at most", ours / theirs <= 3),
    )


def shrunk(data: DataSet, scale: float, directory: Path) -> DataSet:
    if scale >= 1:
        return data
    base, queries = data.base[: math.ceil(len(data.base) * scale)], data.queries[: math.ceil(len(data.queries) * scale)]
    pq.write_table(pq.read_table(data.parquet).slice(0, len(base)), directory / "base.parquet")
    return DataSet(data.name, directory / "base.parquet", base, queries, corpus.nearest(base, queries, K))


def compare_scans(name: str, sql: str, servers: Sequence[sql_side.Server], passes: int) -> Row:
    def seconds(server: sql_side.Server) -> float:
        start = time.perf_counter()
        server.records(sql)
        return time.perf_counter() - start

    if servers[0].records(sql) != servers[1].records(sql):
        raise AssertionError("the answers differ")
    rounds = [[seconds(server) for server in servers] for _ in range(passes)]
    before, after = map(statistics.median, zip(*rounds, strict=True))
    figures = f"{after * 1e3:,.1f} ms, against {before * 1e3:,.1f} ms untouched: {after / before:.2f}x"
    return name, figures, verdict("1.5x at most", after / before <= 1.5)


def upserted(program: Path, scale: float) -> Iterator[Row]:
    """Rows are upserted with the values that they had, so both tables have the same true neighbours."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        data, nlist = shrunk(corpus.load("sift"), scale, directory), math.ceil(NLISTS["sift"] * scale)
        rows = len(data.base)
        chosen = np.random.default_rng(0).choice(rows, round(rows * UPSERTED_SHARE), replace=False)
        pq.write_table(pq.read_table(data.parquet).take(chosen), directory / "upserts.parquet")
        _, changed = servers = [stack.enter_context(sql_side.serve(program, data)) for _ in range(2)]
        for server in servers:
            server.load(nlist, key="UNIQUE KEY")
        changed.upload(directory / "upserts.parquet")

        before, after = race([server.search for server in servers], data, nlist)
        ratio = after.seconds_per_query / before.seconds_per_query
        yield (
            f"Top-{K} on `sift` with {len(chosen):,} of {rows:,} rows upserted",
            f"{after}, against {before} untouched: {ratio:.2f}x",
            verdict("1.5x at most", ratio <= 1.5),
        )
        aggregate = "SELECT category, count(*), sum(id) FROM t GROUP BY category ORDER BY category"
        yield compare_scans("Scan and aggregate the same", aggregate, servers, SHORT_PASSES)
        exact = f"SELECT min(l2_distance(embedding, {data.queries[0].tolist()})) FROM t"
        yield compare_scans("Scan its vectors", exact, servers, PASSES)
        stored = sum(int(partition["RowCount"]) for partition in changed.records("SHOW PARTITIONS FROM t"))
        yield (
            "Replaced rows that compaction had not removed by then",
            f"{stored - rows:,} of {len(chosen):,}",
            "" if stored - rows == len(chosen) else "compaction ran, so the three figures above do not count",
        )


def main() -> None:
    parts = {part.__name__: part for part in (inserts, updates, lookup, upserted)}
    parser = options(__doc__, parts=parts)
    parser.add_argument("--scale", type=float, default=1, help="a share of the tables' sizes, to try the script")
    arguments = parser.parse_args()
    if not 0.001 <= arguments.scale <= 1:
        parser.error("--scale must be from 0.001 to 1")
    begin(f"MariaDB {mariadb.version()}")
    print_table(row for part in arguments.parts for row in parts[part](PROGRAM, arguments.scale))


if __name__ == "__main__":
    main()
