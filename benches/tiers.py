"""Measures warm and cold rows beside hot ones, and prints a Markdown table. It needs SeaweedFS's `weed` on the PATH."""

import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import corpus
from far_store import Proxy, far_store
from harness import PROGRAM, Row, begin, options, print_table, seconds, verdict
from loading import CREATE, lineitem
from nodes import Node, wait_until
from sql_side import Server

PASSES = 7
COLD_QUERIES = 5
EVENTS = 10_000_000
UNITS = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9}
QUERIES = {
    "Q1": """SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
        sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
        avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        FROM {} WHERE l_shipdate <= '1998-09-02' GROUP BY 1, 2 ORDER BY 1, 2""",
    "Q6": """SELECT sum(l_extendedprice * l_discount) FROM {}
        WHERE l_shipdate >= '1994-01-01' AND l_shipdate < '1995-01-01' AND l_discount BETWEEN 0.05 AND 0.07
        AND l_quantity < 24""",
}


class Hearth:
    def __init__(self, program: Path, directory: Path) -> None:
        self.program, self.directory = program, directory
        ports = [part for name in ("mysql", "http", "flight", "redis", "rpc") for part in (f"--{name}-port", "0")]
        self.node = Node("serve", [str(program), "serve", "--data-dir", str(directory), *ports], None)
        self.start()

    def start(self) -> None:
        self.node.start()
        self.cursor = self.node.cursor()

    def sql(self, statement: str) -> tuple[Any, ...]:
        self.cursor.execute(statement)
        return self.cursor.fetchall()

    def move(self, table: str, tier: str) -> None:
        self.sql(f"ALTER TABLE {table} MODIFY PARTITION (*) SET ('tier' = '{tier}', 'storage_resource' = 'far')")
        wait_until(lambda: not self.node.records("ADMIN CHECK CATALOG")[0]["OpenJobs"])

    def empty_caches(self) -> None:
        self.node.kill()
        shutil.rmtree(self.directory / "cache-1", ignore_errors=True)
        self.start()

    def counter(self, statement: str, name: str) -> float:
        plan = "\n".join(row[0] for row in self.sql(f"EXPLAIN ANALYZE {statement}"))
        return sum(float(number) * UNITS[unit] for number, unit in re.findall(rf"{name}=([\d.]+) ?([KMB]?)", plan))

    def stored_bytes(self, table: str) -> int:
        rows = self.node.records(f"SHOW PARTITIONS FROM {table}") + self.node.records(f"SHOW INDEX FROM {table}")
        return sum(int(row.get("DataSize") or row["IndexBytes"]) for row in rows)

    def local_share(self, table: str, name: str) -> Row:
        files = [path for folder in ("data", "cache-1") for path in (self.directory / folder).glob("*")]
        share = sum(path.stat().st_blocks * 512 for path in files) / self.stored_bytes(table)
        return f"Local disk for cold {name}, after a query", f"{share:.2%}", verdict("under 2%", share < 0.02)


@contextmanager
def hearth(program: Path) -> Iterator[tuple[Hearth, Proxy]]:
    with far_store() as store, tempfile.TemporaryDirectory() as directory:
        server = Hearth(program, Path(directory))
        try:
            server.sql(store.resource("far"))
            yield server, store
        finally:
            server.node.kill()


def beside_hot(name: str, warm: Callable[[], float], hot: Callable[[], float]) -> Row:
    ours, theirs = map(statistics.median, zip(*[(warm(), hot()) for _ in range(PASSES)], strict=True))
    figures = f"{ours * 1e3:.2f} ms, against {theirs * 1e3:.2f} ms hot: {ours / theirs:.2f}x"
    return f"{name}, warm and cached", figures, verdict("1.5x at most", ours / theirs <= 1.5)


def tpch(program: Path) -> Iterator[Row]:
    with hearth(program) as (server, _):
        for table in ("hot", "warm"):
            server.sql(CREATE.replace("lineitem", table))
            load = [program, "load", "--port", str(server.node.ports["http"]), table, lineitem("parquet", 1)]
            subprocess.run(list(map(str, load)), check=True, stdout=subprocess.DEVNULL)
        server.sql("ADMIN COMPACT TABLE hot")
        server.move("warm", "warm")
        server.sql("WARM UP TABLE warm")
        for name, query in QUERIES.items():
            if server.sql(query.format("warm")) != server.sql(query.format("hot")):
                raise AssertionError("the answers differ")
            warm, hot = (partial(seconds, partial(server.sql, query.format(table))) for table in ("warm", "hot"))
            yield beside_hot(f"TPC-H {name}", warm, hot)


def sift(program: Path) -> Iterator[Row]:
    data = corpus.load("sift")
    with hearth(program) as (server, store):
        searcher = Server(data, server.node.process.pid, server.node.ports["mysql"], server.node.ports["http"])
        for table in ("hot", "warm"):
            searcher.load(None)
            server.sql(f"RENAME TABLE t TO {table}")
        server.move("warm", "warm")
        server.sql("WARM UP TABLE warm")

        def search(table: str) -> float:
            return searcher.search(None, table).seconds / len(data.queries)

        yield beside_hot("Top-10 on `sift`", lambda: search("warm"), lambda: search("hot"))

        server.sql("DROP TABLE hot")
        server.move("warm", "cold")
        shares, times, rounds = [], [], []
        for vector in data.queries[:COLD_QUERIES]:
            statement = f"SELECT id FROM warm ORDER BY vector_distance(embedding, {vector.tolist()}) LIMIT 10"
            server.empty_caches()
            times.append(seconds(partial(server.sql, statement)))
            server.empty_caches()
            store.is_lockstep, store.rounds = True, 0
            shares.append(server.counter(statement, "cold_bytes") / server.stored_bytes("warm"))
            store.is_lockstep = False
            rounds.append(store.rounds)
        figures = (
            f"{max(shares):.2%} of the bytes, {max(rounds)} requests in sequence, {statistics.median(times):.2f} s"
        )
        is_met = max(shares) < 0.02 and max(rounds) <= 4
        yield "Top-10 on cold `sift`, caches empty", figures, verdict("under 2%, 4 at most", is_met)
        yield server.local_share("warm", "`sift`")


def events(program: Path) -> Iterator[Row]:
    with hearth(program) as (server, _):
        server.sql(
            "CREATE TABLE events (user_id BIGINT, event_time DATETIME, kind VARCHAR(16), amount DOUBLE)"
            " DUPLICATE KEY(user_id) DISTRIBUTED BY HASH(user_id) BUCKETS 1"
        )
        server.sql(
            "INSERT INTO events SELECT value * 7919 % 100003, from_unixtime(1700000000 + value),"
            f" concat('kind', value % 7), sin(value) FROM generate_series(1, {EVENTS})"
        )
        statement = "SELECT * FROM events WHERE user_id = 4242 ORDER BY event_time"
        hot = server.sql(statement)
        server.move("events", "cold")
        server.empty_caches()
        share = server.counter(statement, "cold_bytes") / server.stored_bytes("events")
        if not hot or server.sql(statement) != hot:
            raise AssertionError("the answers differ")
        name = f"One user's {len(hot)} rows of {EVENTS:,} cold events, caches empty"
        yield name, f"{share:.2%} of the bytes", verdict("under 5%", share < 0.05)
        yield server.local_share("events", "events")


def main() -> None:
    parts = {part.__name__: part for part in (tpch, sift, events)}
    arguments = options(__doc__, parts=parts).parse_args()
    begin()
    print_table(row for part in arguments.parts for row in parts[part](PROGRAM))


if __name__ == "__main__":
    main()
