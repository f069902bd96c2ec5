"""Measures a cluster on this machine's loopback, and prints a Markdown table."""

import itertools
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import corpus
import pymysql
from corpus import NLISTS
from harness import PROGRAM, Row, begin, options, print_table, verdict
from nodes import Node, cluster
from sql_side import Server, serve
from timing import PASSES, race

KILLS = 5
SCAN_ROWS = 40_000_000
SCAN = "SELECT kind, count(*), sum(price * amount), max(price) FROM t WHERE amount > 2 GROUP BY kind ORDER BY kind"


def through_a_kill(victim: Node, statement: Callable[[], None], seconds: float) -> tuple[float, int, int]:
    """Repeats a statement. Returns the longest time between two successes, and how many succeeded and failed."""
    killer = threading.Timer(0.5, victim.kill)
    successes, failures = [time.perf_counter()], 0
    killer.start()
    while successes[-1] < successes[0] + seconds:
        try:
            statement()
            successes.append(time.perf_counter())
        except pymysql.MySQLError:
            failures += 1
            if time.perf_counter() > successes[-1] + 60:
                raise
    killer.join()
    return max(b - a for a, b in itertools.pairwise(successes)), len(successes) - 1, failures


def failover() -> Iterator[Row]:
    with cluster(PROGRAM, 3, [None] * 3) as nodes:
        nodes.frontends[0].records("CREATE TABLE t (n BIGINT)")
        numbers, runs = itertools.count(), []
        acknowledged: set[int] = set()

        def insert() -> None:
            number = next(numbers)
            cursor.execute(f"INSERT INTO t VALUES ({number})")
            acknowledged.add(number)

        for _ in range(KILLS):
            leader, follower = nodes.leader_and_follower()
            cursor = follower.cursor()
            runs.append(through_a_kill(leader, insert, 2))
            leader.start()
            nodes.settle()
        lost = len(acknowledged - {row["n"] for row in nodes.frontends[0].records("SELECT n FROM t")})
    pauses, _, failures = zip(*runs, strict=True)
    times = f"median {statistics.median(pauses):.2f} s, longest {max(pauses):.2f} s"
    yield (
        f"Pause in writes when the leader is killed, {KILLS} kills",
        f"{times}; {sum(failures)} failed, and {lost} of {len(acknowledged):,} rows lost",
        verdict("3 s and no row lost", max(pauses) <= 3 and lost == 0),
    )


def load_facts(frontend: Node, rows: int, buckets: int) -> None:
    frontend.records(
        f"CREATE TABLE t (id BIGINT, kind INT, price BIGINT, amount INT) DISTRIBUTED BY HASH(id) BUCKETS {buckets}"
    )
    values = "value, value % 100, value * 7919 % 10007, value % 11"
    frontend.records(f"INSERT INTO t SELECT {values} FROM generate_series(1, {rows})")


def reads() -> Iterator[Row]:
    with cluster(PROGRAM, 3, [None] * 3) as nodes:
        load_facts(nodes.frontends[0], 1_000_000, 6)
        cursor, runs = nodes.leader_and_follower()[1].cursor(), []
        cursor.execute(SCAN)
        expected = cursor.fetchall()

        def read() -> None:
            cursor.execute(SCAN)
            if cursor.fetchall() != expected:
                raise AssertionError("the answer has changed")

        for backend in itertools.islice(itertools.cycle(nodes.backends), KILLS):
            runs.append(through_a_kill(backend, read, 2))
            backend.start()
            nodes.settle()
    times, successes, failures = zip(*runs, strict=True)
    yield (
        f"Aggregates while one backend of three is killed, {KILLS} kills",
        f"{sum(failures)} failed and {sum(successes):,} succeeded; the slowest took {max(times) * 1e3:,.0f} ms",
        verdict("none fails", sum(failures) == 0),
    )


def scan() -> Iterator[Row]:
    cores = sorted(os.sched_getaffinity(0))[:2]
    with cluster(PROGRAM, 1, cores[:1]) as one, cluster(PROGRAM, 1, cores) as two:
        frontends = [one.frontends[0], two.frontends[0]]
        for frontend in frontends:
            load_facts(frontend, SCAN_ROWS, 2)
            frontend.records("ADMIN COMPACT TABLE t")
        if frontends[0].records(SCAN) != frontends[1].records(SCAN):
            raise AssertionError("the answers differ")

        def seconds(cursor: pymysql.cursors.Cursor) -> float:
            start = time.perf_counter()
            cursor.execute(SCAN)
            return time.perf_counter() - start

        cursors = [frontend.cursor() for frontend in frontends]
        rounds = [[seconds(cursor) for cursor in cursors] for _ in range(PASSES)]
    slow, fast = map(statistics.median, zip(*rounds, strict=True))
    yield (
        f"Scan and aggregate {SCAN_ROWS:,} rows on two pinned backends",
        f"{fast * 1e3:,.0f} ms, against {slow * 1e3:,.0f} ms on one: {slow / fast:.2f}x",
        verdict("1.6x", slow / fast >= 1.6),
    )


def search() -> Iterator[Row]:
    data, nlist = corpus.load("wordnet"), NLISTS["wordnet"]
    layouts = {"3 copies of one bucket": (3, 1), "1 copy of three buckets": (1, 3)}
    with ExitStack() as stack:
        servers = [stack.enter_context(serve(PROGRAM, data))]
        servers[0].load(nlist)
        for copies, buckets in layouts.values():
            follower = stack.enter_context(cluster(PROGRAM, 3, [None] * 3)).leader_and_follower()[1]
            servers.append(Server(data, follower.process.pid, follower.ports["mysql"], follower.ports["http"]))
            servers[-1].load(nlist, copies, buckets)
        alone, *timings = race([server.search for server in servers], data, nlist)
    yield "Top-10 on `wordnet`, standalone", str(alone), ""
    for layout, timing in zip(layouts, timings, strict=True):
        ratio = timing.seconds_per_query / alone.seconds_per_query
        yield f"The same through a follower, {layout}", f"{timing}: {ratio:.1f}x", verdict("3x at most", ratio <= 3)


def main() -> None:
    parts = {part.__name__: part for part in (failover, reads, scan, search)}
    arguments = options(__doc__, parts=parts).parse_args()
    begin()
    print_table(row for part in arguments.parts for row in parts[part]())


if __name__ == "__main__":
    main()
