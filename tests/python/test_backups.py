"""Snapshots are consistent, incremental, and independent of what they were taken from."""

import re
import threading

import pytest
from server import query, wait_until
from tiering import Node, files, load_vectors, move, refused, tiers


def resource(tmp_path):
    return f'CREATE RESOURCE b PROPERTIES("type" = "local", "path" = "{tmp_path}/backups")'


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "source") as node:
        node(resource(tmp_path))
        yield node


@pytest.fixture
def empty(tmp_path):
    with Node(tmp_path / "target") as node:
        node(resource(tmp_path))
        yield node


def test_a_restored_database_changes_as_the_original_would(node, empty):
    search = load_vectors(node, 3_000)
    node(
        'CREATE STORAGE POLICY p PROPERTIES("cooldown_ttl" = "1d")',
        'CREATE TABLE log (id INT AUTO_INCREMENT, note TEXT) PROPERTIES("storage_policy" = "p")',
        "INSERT INTO log (note) VALUES ('a'), ('a')",
        "CREATE VIEW notes AS SELECT note FROM log",
        move("v", "cold"),
        "UPDATE v SET n = -1 WHERE id = 1",
        "DELETE FROM v WHERE id = 2",
    )
    found = node(search)
    node("BACKUP SNAPSHOT `default`.one TO b", "DROP TABLE v, log")

    # Its own early versions and row ids are those that the snapshot's rows have.
    empty("CREATE TABLE other AS SELECT 1 AS k", "RESTORE SNAPSHOT copy.one FROM b")
    with empty.connect(database="copy") as connection:
        assert query(connection, search) == found
        plan = str(query(connection, f"EXPLAIN {search}"))
        indexed, rows = map(int, re.search(r"indexed_rows=(\d+)/(\d+)", plan).groups())
        # A compaction may have removed the dead rows. Only the updated row and the tombstone may lack lists.
        assert rows >= 2999 and rows - indexed <= 2
    empty("INSERT INTO copy.v (id, n) VALUES (1, 7), (2, 8)", "DELETE FROM copy.v WHERE id > 3")
    empty("INSERT INTO copy.log (note) VALUES ('b'), ('b')", "DELETE FROM copy.log WHERE id = 1")
    for _ in range(2):
        assert empty("SELECT id, n FROM copy.v ORDER BY id") == [(1, 7), (2, 8), (3, 3)]
        assert empty("SELECT note FROM copy.notes ORDER BY 1") == [("a",), ("b",), ("b",)]
        assert empty("SELECT count(DISTINCT id) FROM copy.log") == [(3,)]
        empty("ADMIN COMPACT TABLE copy.v", "ADMIN COMPACT TABLE copy.log")
        empty.restart(kill=True)
    assert '"storage_policy" = "p"' in empty("SHOW CREATE TABLE copy.log")[0][1]
    refused(empty, "RESTORE SNAPSHOT copy.one FROM b", "already exists")
    refused(empty, "DROP SNAPSHOT one ON b", "Another cluster")

    node("RESTORE SNAPSHOT one FROM b ON (v AS w)")
    assert node(search.replace("FROM v", "FROM w")) == found and tiers(node, "w") == ["hot"]


def test_snapshots_share_files_and_can_be_dropped_in_any_order(node, tmp_path):
    node("CREATE TABLE t AS SELECT value AS k FROM generate_series(1, 100000)", "ADMIN COMPACT TABLE t")
    [first] = node("BACKUP SNAPSHOT one TO b")
    [second] = node("INSERT INTO t VALUES (0)", "BACKUP SNAPSHOT two TO b")
    assert first[5] == first[6] > 0 and second[6] == second[5] - first[5] < first[5] / 10
    refused(node, "BACKUP SNAPSHOT two TO b", "already has")
    node("DROP SNAPSHOT one ON b", "DROP TABLE t", "RESTORE SNAPSHOT two FROM b")
    assert node("SELECT count(*) FROM t") == [(100_001,)] and node("SHOW SNAPSHOT ON b") == [second]

    damaged = max(files(tmp_path / "backups"), key=lambda path: path.stat().st_size)
    damaged.write_bytes(b"\0" + damaged.read_bytes()[1:])
    refused(node, "RESTORE SNAPSHOT other.two FROM b", "damaged")
    assert ("other",) not in node("SHOW DATABASES")
    node("DROP SNAPSHOT two ON b")
    assert files(tmp_path / "backups") == []


def test_a_global_snapshot_is_of_one_moment(tmp_path, empty):
    """One client numbers a row and then a key, in turn, while another keeps session state busy."""
    with Node(tmp_path / "source", password="sesame") as node, node.redis(password="sesame") as state:
        node(resource(tmp_path), "CREATE TABLE t (n INT)", "CREATE TABLE s (id INT PRIMARY KEY, a INT) ENGINE=STATE")
        node("INSERT INTO s VALUES (1, 2)")
        state.xadd("stream", {"a": 1}, id="5-0"), state.set("short", 1, ex=3600), state.set("n", 0)
        script, stop = state.script_load("return 7"), threading.Event()

        def take_turns():
            with node.connect(database="default") as connection:
                while not stop.is_set():
                    query(connection, "INSERT INTO t VALUES (1)")
                    state.incr("n")

        def keep_busy():
            while not stop.is_set():
                state.incr("busy")

        writers = [threading.Thread(target=work) for work in (take_turns, keep_busy)]
        [writer.start() for writer in writers]
        try:
            wait_until(lambda: int(state.get("n")) > 5)
            node("BACKUP GLOBAL SNAPSHOT everything TO b")
        finally:
            stop.set()
            [writer.join() for writer in writers]

    with empty.redis() as state:
        state.set("in the way", 1)
        refused(empty, "RESTORE GLOBAL SNAPSHOT everything FROM b", "FLUSHALL")
        state.flushall()
    empty("RESTORE GLOBAL SNAPSHOT everything FROM b")
    refused(empty, "SELECT 1", "Access denied")
    empty.password = "sesame"
    with empty.redis(password="sesame") as state:
        [(rows,)] = empty("SELECT count(*) FROM t")
        assert rows > 5 and rows - int(state.get("n")) in (0, 1)
        assert state.xrange("stream") == [("5-0", {"a": "1"})] and 0 < state.ttl("short") <= 3600
        assert state.evalsha(script, 0) == 7 and empty("SELECT * FROM s") == [(1, 2)]


def test_a_later_snapshot_does_not_inherit_damage(node, tmp_path):
    node("CREATE TABLE t AS SELECT 1 AS k", "BACKUP SNAPSHOT s0 TO b")
    [shared] = (tmp_path / "backups").rglob("*.parquet")
    sound = shared.read_bytes()
    for number, (damaged, how) in enumerate([(sound[:-1], ""), (b"?" + sound[1:], 'PROPERTIES("type" = "full")')], 1):
        shared.write_bytes(damaged)
        node(f"BACKUP SNAPSHOT s{number} TO b {how}", f"RESTORE SNAPSHOT s{number} FROM b ON (t AS t{number})")
    assert [row[1] for row in node("ADMIN PURGE TABLE t2")] == ["s0", "s1", "s2"]
