"""More work than there is memory or time for: some of it waits, spills or is refused, and the rest goes on."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pymysql
import pytest
from server import PATIENCE_S, Server, error_of, query, wait_until

OUT_OF_MEMORY, BUSY, INTERRUPTED, TIMEOUT = 1037, 1637, 1317, 3024
LIMIT_MIB = 128
ENDLESS = "SELECT sum(value % 7) FROM generate_series(1, 1000000000000000)"
SEARCH = "SELECT id FROM t WHERE id > 0 ORDER BY vector_distance(v, '[1, 0]') LIMIT 1"


def wide(rows):
    """Distinct texts of about 300 bytes, in no order."""
    return f"(SELECT concat(value * 7919 % {rows}, repeat('x', 300)) AS s FROM generate_series(1, {rows})) wide"


def own_memory_mib(server):
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith("RssAnon:"))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    flags = ["--memory-limit", f"{LIMIT_MIB}MiB", "--max-running-queries", "1", "--max-queued-queries", "1"]
    with Server(tmp_path_factory.mktemp("small"), flags=flags) as server, server.connect() as connection:
        query(connection, "CREATE TABLE t (id INT, v VECTOR(2)) PROPERTIES('vector_index_type'='IVF_FLAT')")
        query(connection, "INSERT INTO t VALUES (1, '[1, 0]'), (2, '[0, 1]')")
        yield server
    assert "panicked" not in server.log.read_text()


def test_large_groups_spill_to_the_data_directory(small):
    def spills():
        return list(small.data_dir.glob("spill/*/*"))

    statement = f"SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM {wide(200000)} GROUP BY s) g"
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(query, small.connect(), statement)
        wait_until(lambda: spills() or outcome.done() and pytest.fail(f"no spill: {outcome.result()}"))
        assert outcome.result() == [(200000, 1)]
    wait_until(lambda: not spills())


def test_a_large_sort_spills(small):
    with small.connect(cursorclass=pymysql.cursors.SSCursor) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT left(s, 7) FROM {wide(200000)} ORDER BY s")
        assert list(small.data_dir.glob("spill/*/*"))
        # Its client has yet to read it, and that holds up no other.
        assert query(small.connect(), "SELECT count(*) FROM generate_series(1, 3)") == [(3,)]
        assert [text for (text,) in cursor] == sorted(f"{number}xxxxxx"[:7] for number in range(200000))


@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT count(*) FROM {wide(10**9)} JOIN {wide(10**9)}2 USING (s)",
        # It holds its rows without asking for the memory.
        f"SELECT max(concat(s, n)) FROM (SELECT s, count(*) OVER () AS n FROM {wide(10**9)}) counted",
    ],
    ids=["join", "window"],
)
def test_a_query_that_cannot_spill_is_refused_and_the_others_go_on(small, statement):
    with small.connect() as other, ThreadPoolExecutor() as threads:
        outcome = threads.submit(error_of, small.connect(), statement)
        while not outcome.done():
            assert query(other, SEARCH) == [(1,)]
            assert query(other, "SELECT count(DISTINCT id) FROM t a JOIN t b USING (id)") == [(2,)]
            if own_memory_mib(small) > 8 * LIMIT_MIB:
                small.process.kill()
        assert outcome.result() == OUT_OF_MEMORY


def test_long_queries_queue_and_short_ones_pass_them(small):
    connections = [small.connect() for _ in range(3)]
    with small.connect() as other, ThreadPoolExecutor() as threads:
        outcomes = {threads.submit(error_of, connection, ENDLESS): connection for connection in connections}
        try:
            assert next(as_completed(outcomes, PATIENCE_S)).result() == BUSY
            assert query(other, SEARCH) == [(1,)]
            query(other, "INSERT INTO t VALUES (3, '[0, 2]')")
            assert query(other, "SELECT sum(id) FROM t") == [(6,)]
        finally:
            for connection in connections:
                query(other, f"KILL QUERY {connection.thread_id()}")
        assert sorted(outcome.result() for outcome in outcomes) == [INTERRUPTED, INTERRUPTED, BUSY]
        wait_until(lambda: error_of(other, "SELECT count(*) FROM generate_series(1, 3)") is None)


def test_large_statements_take_turns_and_none_is_lost(small):
    query(small.connect(), "CREATE TABLE texts (s TEXT)")
    statement = "INSERT INTO texts VALUES " + ", ".join([f"('{'x' * 1000}')"] * 200)
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: error_of(small.connect(), statement), range(8))) == {None}
    assert query(small.connect(), "SELECT count(*) FROM texts") == [(1600,)]


def test_the_servers_time_limit_holds_for_every_kind_of_query(tmp_path):
    with Server(tmp_path, flags=["--query-timeout", "1"]) as server, server.connect() as connection:
        assert error_of(connection, ENDLESS) == TIMEOUT
        query(connection, "SET max_execution_time = 20")
        for statement in ["EXPLAIN ANALYZE {}", "{} INTO @sum", "{} INTO OUTFILE 'sum.csv'", "DO ({})"]:
            assert error_of(connection, statement.format(ENDLESS)) == TIMEOUT, statement
        query(connection, "SET GLOBAL query_timeout = DEFAULT, query_timeout = DEFAULT")
        assert query(connection, "SELECT @@query_timeout, @@global.query_timeout") == [(1, 1)]
