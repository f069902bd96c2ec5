"""Measures searches beside TPC-H, and soaks a server in loads, queries, searches and Lua. Prints a Markdown table."""

import http.client
import io
import itertools
import json
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pymysql
import redis
import tpch
from harness import PROGRAM, Row, begin, options, print_table, verdict
from nodes import HOST
from sql_side import launch, peak_memory_bytes
from tpch_queries import QUERIES
from wire import connect

MEMORY_LIMIT_MIB = 2048
DIMENSION = 128
LOAD_ROWS = 20_000
SEARCH_PAUSE_SECONDS = 0.002
ROUNDS = 5
OUT_OF_MEMORY, BUSY = 1037, 1637
STEP = "redis.call('HSET', KEYS[1], 'step', ARGV[1]) return redis.call('INCR', 'steps')"

Step = Callable[[], object]
"""One request on a connection of its own."""


def clumped(random: np.random.Generator, rows: int) -> Any:
    centres = np.random.default_rng(0).normal(size=(256, DIMENSION))
    return (centres[random.integers(256, size=rows)] + random.normal(0, 0.5, (rows, DIMENSION))).astype(np.float32)


class Server:
    def __init__(self, pid: int, ports: dict[str, int]) -> None:
        self.pid, self.ports = pid, ports
        self.sql = self.connect()
        vectors = clumped(np.random.default_rng(1), 1000).round(3).tolist()
        self.searches = [f"SELECT id FROM items ORDER BY vector_distance(v, '{it}') LIMIT 10" for it in vectors]
        self.answers: dict[int, list[Any]] = {}
        self.batches = itertools.count()
        self.acknowledged: dict[int, int] = {}
        """The rows of each batch."""

    def connect(self) -> Callable[[str], list[Any]]:
        cursor = connect(self.ports["mysql"]).cursor()

        def sql(statement: str) -> list[Any]:
            cursor.execute(statement)
            return list(cursor.fetchall())

        return sql

    def upload(self, table: str, rows: pa.Table) -> None:
        body, connection = io.BytesIO(), http.client.HTTPConnection(HOST, self.ports["http"])
        pq.write_table(rows, body)
        connection.request("PUT", f"/api/default/{table}/_stream_load", body.getvalue(), {"format": "parquet"})
        reply = json.load(connection.getresponse())
        connection.close()
        if reply["Status"] != "Success":
            raise RuntimeError(reply["Message"])

    def searcher(self) -> Step:
        sql = self.connect()

        def search() -> None:
            if len(sql(random.choice(self.searches))) != 10:
                raise AssertionError("a search found too few rows")

        return search

    def analyst(self) -> Step:
        sql, numbers = self.connect(), itertools.cycle(random.sample(list(QUERIES), len(QUERIES)))

        def ask() -> None:
            if sql(QUERIES[number := next(numbers)]) != self.answers[number]:
                raise AssertionError(f"Q{number} has another answer than on the idle server")

        return ask

    def loader(self) -> Step:
        def load() -> None:
            batch = next(self.batches)
            notes = [f"note {batch} {row}" for row in range(LOAD_ROWS)]
            self.upload("events", pa.table({"batch": [batch] * LOAD_ROWS, "note": notes}))
            self.acknowledged[batch] = LOAD_ROWS

        return load

    def inserter(self) -> Step:
        sql = self.connect()

        def insert() -> None:
            batch = next(self.batches)
            sql(f"INSERT INTO events VALUES ({batch}, 'a'), ({batch}, 'b')")
            self.acknowledged[batch] = 2

        return insert

    def scripter(self) -> Step:
        script = redis.Redis(HOST, self.ports["redis"], socket_timeout=None).register_script(STEP)
        return lambda: script([f"session:{random.randrange(100_000)}"], [time.time()])


@contextmanager
def filled(program: Path, scale: float, vectors: int) -> Iterator[Server]:
    with launch(program, "--memory-limit", f"{MEMORY_LIMIT_MIB}MiB") as (pid, ports):
        server = Server(pid, ports)
        tpch.load(ports["http"], scale)
        server.sql("CREATE TABLE events (batch BIGINT, note TEXT)")
        server.sql(f"CREATE TABLE items (id BIGINT, v VECTOR({DIMENSION})) PROPERTIES('vector_index_type'='IVF_FLAT')")
        values = pa.FixedSizeListArray.from_arrays(clumped(np.random.default_rng(2), vectors).ravel(), DIMENSION)
        server.upload("items", pa.table({"id": np.arange(vectors), "v": values}))
        for table in [*tpch.TABLES, "items"]:
            server.sql(f"ADMIN COMPACT TABLE {table}")
        server.sql("BUILD VECTOR INDEX ON items")
        server.answers = {number: server.sql(query) for number, query in QUERIES.items()}
        yield server


@contextmanager
def running(clients: list[tuple[str, Step, float]]) -> Iterator[Counter[str]]:
    """Each client repeats its step, with pauses of about these seconds. At the end, counts what each kind has done."""
    stop, total = threading.Event(), Counter[str]()

    def repeat(kind: str, step: Step, pause: float) -> Counter[str]:
        counts = Counter[str]()
        while not stop.wait(random.uniform(0, 2 * pause)):
            try:
                step()
                counts[kind] += 1
            except pymysql.MySQLError as error:
                if error.args[0] not in (OUT_OF_MEMORY, BUSY):
                    raise
                counts[f"{kind} refused"] += 1
        return counts

    with ThreadPoolExecutor(len(clients)) as threads:
        futures = [threads.submit(repeat, *client) for client in clients]
        try:
            yield total
        finally:
            stop.set()
        for future in futures:
            total.update(future.result())


def latencies(search: Step, seconds: float) -> Iterator[float]:
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        search()
        yield time.perf_counter() - start
        time.sleep(SEARCH_PAUSE_SECONDS)


def searches(server: Server, seconds: float) -> Iterator[Row]:
    """Idle and busy spells take turns, so that a busy machine slows them alike."""
    search, analysts = server.searcher(), [("TPC-H queries", server.analyst(), 0.0) for _ in range(2)]
    idle: list[float] = []
    busy: list[float] = []
    for statement in server.searches[:100]:
        server.sql(statement)
    for _ in range(ROUNDS):
        idle += latencies(search, seconds / ROUNDS / 2)
        with running(analysts):
            busy += latencies(search, seconds / ROUNDS / 2)
    for name, rank in [("Median", 49), ("P99", 98)]:
        alone, beside = (statistics.quantiles(times, n=100)[rank] for times in (idle, busy))
        figures = f"{beside * 1e3:.2f} ms, against {alone * 1e3:.2f} ms idle: {beside / alone:.1f}x"
        target = verdict("5x at most", beside / alone <= 5) if name == "P99" else ""
        yield f"{name} of a top-10 search beside two clients of TPC-H", figures, target


def soak(server: Server, seconds: float) -> Iterator[Row]:
    mix = [
        ("loads", server.loader, 4, 1.0),
        ("inserts", server.inserter, 28, 0.2),
        ("TPC-H queries", server.analyst, 8, 0.0),
        ("searches", server.searcher, 112, 0.25),
        ("scripts", server.scripter, 48, 0.1),
    ]
    clients = [(kind, make(), pause) for kind, make, count, pause in mix for _ in range(count)]
    with running(clients) as counts:
        time.sleep(seconds)
    done = ", ".join(f"{count:,} {kind}" for kind, count in sorted(counts.items()))
    target = verdict("no crash, and each kind served", all(counts[kind] for kind, *_ in mix))
    yield f"{seconds:g} s from {len(clients)} connections", done, target

    stored = dict(server.sql("SELECT batch, count(*) FROM events GROUP BY 1"))
    steps: Any = redis.Redis(HOST, server.ports["redis"]).get("steps")
    lost = len(stored.items() ^ server.acknowledged.items()) + abs(counts["scripts"] - int(steps or 0))
    yield "Writes lost or repeated", str(lost), verdict("none", lost == 0)

    peak = (peak_memory_bytes(server.pid) or 0) / 2**20
    name = f"Peak resident memory since the start, under `--memory-limit {MEMORY_LIMIT_MIB}MiB`"
    yield name, f"{peak:,.0f} MiB", verdict("20% over at most", 0 < peak <= 1.2 * MEMORY_LIMIT_MIB)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--search-seconds", type=float, default=60, help="default: 60; 0 leaves the searches out")
    parser.add_argument("--soak-seconds", type=float, default=600, help="default: 600; 0 leaves the soak out")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor; default: 1")
    parser.add_argument("--vectors", type=int, default=200_000, help="default: 200,000")
    arguments = parser.parse_args()
    begin()
    parts = [(searches, arguments.search_seconds), (soak, arguments.soak_seconds)]
    with filled(PROGRAM, arguments.scale, arguments.vectors) as server:
        print_table(row for part, seconds in parts if seconds for row in part(server, seconds))


if __name__ == "__main__":
    main()
