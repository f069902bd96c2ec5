"""Measures searches of `sift` in the README's table, and while rows arrive or the index is rebuilt."""

import itertools
import multiprocessing
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import corpus
import numpy as np
from corpus import NLISTS, DataSet
from events import CREATE, events, similar_users
from exchange import MYSQL, HearthClients, ask, encoded, literal, top_k
from harness import PROGRAM, Row, begin, options, print_table, verdict
from sql_side import serve
from timing import K, race
from wire import OK, Wire

README_NLIST = 1024
ROWS_PER_SECOND, ROWS_PER_INSERT = 5000, 100
SPELL_SECONDS, ROUNDS = 10, 3
PAUSE_SECONDS = 0.001


def readme(whole: DataSet) -> Iterator[Row]:
    """The queries are rows of the table, since the README's is."""
    users = np.random.default_rng(1).choice(len(whole.base), 500, replace=False)
    data = replace(whole, queries=whole.base[users], truth=corpus.nearest(whole.base, whole.base[users], K))
    with serve(PROGRAM, data) as server:
        server.load(README_NLIST)
        index = f'"vector_index_type" = "IVF_FLAT", "vector_index_params" = "nlist={README_NLIST}"'
        server.records(f"{CREATE} PROPERTIES({index})")
        server.send(events(data.base), "user_behavior")
        server.records("ADMIN COMPACT TABLE user_behavior")
        server.records("BUILD VECTOR INDEX ON user_behavior")
        client = HearthClients(server.port)
        requests = [encoded(map(similar_users, users)), encoded(top_k("t", query) for query in data.queries)]
        ours, plain = race([partial(client.run, it) for it in requests], data, README_NLIST)
        ratio = ours.seconds_per_query / plain.seconds_per_query
        result = f"{ours}, against {plain}: {ratio:.1f}x"
        yield (
            "The README's table and query, against one bucket and a literal",
            result,
            verdict("3x at most", ratio <= 3),
        )

        server.load(NLISTS[data.name])
        [timing] = race([server.search], data, NLISTS[data.name])
        yield "A top-10 from PyMySQL, with its own work", str(timing), ""


def insert(port: int, statements: list[bytes]) -> None:
    wire, start = Wire(port), time.perf_counter()
    for number, statement in enumerate(statements):
        time.sleep(max(0, start + number * ROWS_PER_INSERT / ROWS_PER_SECOND - time.perf_counter()))
        wire.send_query(statement)
        if wire.read()[0] != OK:
            raise RuntimeError("an INSERT failed")
    if time.perf_counter() - start > 1.05 * SPELL_SECONDS:
        raise RuntimeError("the INSERTs fell behind")


def inserts(data: DataSet, spell: int) -> list[bytes]:
    """Of new rows, each near one of the old."""
    rng, count = np.random.default_rng(spell), ROWS_PER_SECOND * SPELL_SECONDS
    vectors = data.base[rng.choice(len(data.base), count)] + rng.normal(0, 0.02, (count, data.base.shape[1]))
    first = len(data.base) + spell * count
    rows = [f"({id},0,{literal(vector.tolist())})" for id, vector in enumerate(vectors.round(5), first)]
    starts = range(0, count, ROWS_PER_INSERT)
    return [f"INSERT INTO t VALUES {','.join(rows[at : at + ROWS_PER_INSERT])}".encode() for at in starts]


def ingest(data: DataSet) -> Iterator[Row]:
    def latencies(goes_on: Callable[[], bool]) -> Iterator[float]:
        while goes_on():
            start = time.perf_counter()
            reply = ask(wire.socket, next(requests), MYSQL.is_whole)
            yield time.perf_counter() - start
            if len(MYSQL.ids(reply)) != K:
                raise AssertionError("a search found too few rows")
            time.sleep(PAUSE_SECONDS)

    def idle_spell() -> list[float]:
        end = time.perf_counter() + SPELL_SECONDS / 2
        return list(latencies(lambda: time.perf_counter() < end))

    def p99(times: list[float]) -> float:
        return statistics.quantiles(times, n=100)[98] * 1e3

    with serve(PROGRAM, data) as server:
        server.load(NLISTS[data.name])
        wire, requests = Wire(server.port), itertools.cycle(encoded(top_k("t", query) for query in data.queries))
        idle: list[float] = []
        busy: list[float] = []
        for spell in range(ROUNDS):
            writer = multiprocessing.get_context("spawn").Process(
                target=insert, args=(server.port, inserts(data, spell))
            )
            server.records("ADMIN COMPACT TABLE t")
            server.records("BUILD VECTOR INDEX ON t")
            idle += idle_spell()
            writer.start()
            busy += latencies(writer.is_alive)
            if writer.exitcode:
                raise RuntimeError("the writer failed")
        [index] = server.records("SHOW VECTOR INDEX FROM t")
        result = f"{p99(busy):.2f} ms, against {p99(idle):.2f} ms idle: {p99(busy) / p99(idle):.1f}x"
        name = f"P99 while {ROWS_PER_SECOND:,} rows a second arrive; {index['RowsPending']:,} were pending at the end"
        yield name, result, verdict("2x at most", p99(busy) <= 2 * p99(idle))

        rebuild = threading.Thread(target=server.records, args=["ADMIN PURGE TABLE t"])
        rebuild.start()
        busy = list(latencies(rebuild.is_alive))
        result = f"{p99(busy):.2f} ms, which is {p99(busy) - p99(idle):.2f} ms over idle"
        yield "P99 during a full rebuild", result, verdict("8 ms over at most", p99(busy) - p99(idle) <= 8)


def main() -> None:
    parts = {part.__name__: part for part in (readme, ingest)}
    arguments, data = options(__doc__, parts=parts).parse_args(), corpus.load("sift")
    begin()
    print_table(row for part in arguments.parts for row in parts[part](data))


if __name__ == "__main__":
    main()
