"""The change feed, against a model of what each commit did."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from loading import basic, request
from server import query, wait_until
from tiering import Node, move, refused

LAYOUTS = {
    "unique": "UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 2",
    "duplicate": "DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 2",
    "sequenced": 'UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1 PROPERTIES("function_column.sequence_col" = "at", '
    '"sequence_lateness_seconds" = "0")',
}


def version(sql, table="t"):
    return sql(f"SELECT table_version('{table}')")[0][0]


def write(rng, step, layout):
    low, where = rng.randrange(12), f"id % 4 = {rng.randrange(4)}"
    ids = [100 * step + id for id in range(3)] if layout == "duplicate" else rng.choices(range(12), k=3)
    rows = ", ".join(f"({id}, {rng.randrange(9)}, 's{step}.{at}')" for at, id in enumerate(ids))
    return rng.choice(
        [
            *[f"INSERT INTO t VALUES {rows}"] * 3,
            f"UPDATE t SET text = 'u{step}' WHERE {where}",
            f"DELETE FROM t WHERE {where} AND id >= {low}",
        ]
    )


def follow(sql, layout, seed, upheavals):
    """Whatever happens to the files, the feed from any version is the differences between the table's states."""
    rng, state, log = random.Random(seed), {}, []
    sql(f"CREATE TABLE t (id INT, at INT, text VARCHAR(20) NOT NULL) {LAYOUTS[layout]}")
    for step in range(1, 40):
        statements = [write(rng, 2 * step + number, layout) for number in range(rng.choice([1, 1, 2]))]
        for statement in ["BEGIN", *statements, "COMMIT"]:
            sql(statement)
        before, state, now = state, {row[0]: row for row in sql("SELECT * FROM t")}, version(sql)
        log += [(*before[id], "delete", now) for id in sorted(before.keys() - state.keys())]
        log += [(*state[id], "update", now) for id in sorted(state) if before.get(id, state[id]) != state[id]]
        log += [(*state[id], "insert", now) for id in sorted(state.keys() - before.keys())]
        if rng.random() < 0.3:
            rng.choice(upheavals)()
        after = rng.choice([0, now, *(row[-1] for row in log)])
        assert sql(f"SELECT * FROM changes('t', {after})") == [row for row in log if row[-1] > after]
    assert {row[-2] for row in log} == {"insert", "update", "delete"}
    return log


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_feed_survives_compaction_cooling_and_restarts(tmp_path, layout):
    with Node(tmp_path) as node:
        connections = [node.connect(database="default")]

        def restart():
            node.restart(kill=True)
            connections.append(node.connect(database="default"))

        def sql(statement):
            return query(connections[-1], statement)

        compact = functools.partial(sql, "ADMIN COMPACT TABLE t")
        tiers = [functools.partial(sql, move("t", tier)) for tier in ("warm", "hot")]
        follow(sql, layout, 1, [compact, compact, compact, restart, *tiers])


def test_the_feed_survives_the_merging_of_its_history(tmp_path):
    with Node(tmp_path, "maintenance_ms=2,flush_ms=10") as node, node.connect(database="default") as connection:
        sql = functools.partial(query, connection)
        for seed in range(1, 12):
            follow(sql, "sequenced", seed, [functools.partial(sql, "ADMIN COMPACT TABLE t")])
            sql("DROP TABLE t")


def test_a_late_row_stays_out_when_it_is_dropped_before_its_tombstone(tmp_path):
    with Node(tmp_path) as sql:

        def settle(rows, files):
            wait_until(
                lambda: [(int(it[5]), len(it[8].split())) for it in sql("SHOW TABLETS FROM t")] == [(rows, files)]
            )

        sql(f"CREATE TABLE t (id INT, at INT) {LAYOUTS['sequenced']}")
        # Among so many rows, one tombstone is not worth a compaction.
        values = ", ".join(f"({id}, 5)" for id in range(20))
        sql("BEGIN", f"INSERT INTO t VALUES {values}", "DELETE FROM t WHERE id = 0", "COMMIT")
        settle(20, 1)
        start = version(sql)
        sql("INSERT INTO t VALUES (0, 1)")
        settle(20, 2)
        sql("ADMIN COMPACT TABLE t", "INSERT INTO t VALUES (0, 2)")
        assert sql(f"SELECT id, at, _op FROM changes('t', {start})") == [(0, 2, "insert")]


def test_the_feed_survives_the_loss_of_a_leader(cluster):
    with cluster.connect(database="default") as connection:
        sql = functools.partial(query, connection)
        log = follow(sql, "unique", 2, [functools.partial(sql, "ADMIN COMPACT TABLE t")])
        (leader,) = [row for row in sql("SHOW FRONTENDS") if row[8] == "true"]
        sql(f"ALTER SYSTEM DROP FOLLOWER '{leader[1]}:{leader[2]}'")
        survivor = next(host for host in (f"{cluster.net}.{last}" for last in (11, 12)) if host != leader[1])
    with cluster.connect(database="default", host=survivor) as connection:
        query(connection, "INSERT INTO t VALUES (77, 1, 'later')")
        *earlier, last = query(connection, "SELECT * FROM changes('t', 0)")
        assert earlier == log and last[:4] == (77, 1, "later", "insert")


def test_changes_that_are_gone_are_an_error(sql):
    sql('CREATE TABLE t (id INT, n INT) UNIQUE KEY(id) PROPERTIES("change_retention" = "1h")')
    assert '"change_retention" = "3600"' in sql("SHOW CREATE TABLE t")[0][1]

    def is_gone(after):
        try:
            sql(f"SELECT * FROM changes('t', {after})")
        except Exception as error:
            assert error.args[0] == 1236 and "no longer kept" in error.args[1]
            return True
        return False

    expire = ['ALTER TABLE t SET ("change_retention" = "1s")', "ADMIN COMPACT TABLE t"]
    for statements in (["TRUNCATE TABLE t"], ["INSERT OVERWRITE TABLE t SELECT 2, 2"], ["ADMIN PURGE TABLE t"], expire):
        sql("INSERT INTO t VALUES (1, 1)")
        start = version(sql)
        sql("UPDATE t SET n = 5")
        assert not is_gone(start)
        for statement in statements:
            sql(statement)
        wait_until(functools.partial(is_gone, start))
        assert sql("SELECT * FROM changes('t', table_version('t'))") == []
    sql("DROP TABLE t")
    sql("CREATE TABLE t (id INT)")
    assert is_gone(start) and not is_gone(0)
    refused(sql, "SELECT * FROM changes('t', 1000000000)", "yet to come")
    refused(sql, "SELECT * FROM changes('t', -1)", "a version")
    refused(sql, "SELECT table_version('missing')", "doesn't exist")


def test_the_feed_is_a_table_like_any_other(sql):
    sql('CREATE TABLE t (id INT, v VECTOR(2)) UNIQUE KEY(id) PROPERTIES("vector_index_type" = "IVF_FLAT")')
    sql("INSERT INTO t VALUES (1, [0, 0]), (2, [5, 5])")
    sql("BUILD VECTOR INDEX ON t")
    sql("SET @start = table_version('t')")
    sql("DELETE FROM t WHERE id = 1")
    sql("ALTER TABLE t ADD COLUMN n INT DEFAULT 7")
    assert sql("SELECT id, n, _op FROM changes('t', @start)") == [(1, 7, "delete")]
    assert sql("SELECT count(*) FROM changes('t', 0)") == [(3,)]
    nearest = "SELECT _op FROM changes('t', 0) WHERE id < 9 ORDER BY vector_distance(v, [0, 1]), _version LIMIT 2"
    assert sql(nearest) == [("insert",), ("delete",)]
    sql("BEGIN")
    sql("INSERT INTO t VALUES (3, [1, 1], 1)")
    assert sql("SELECT count(*) FROM changes('t', 0)") == [(3,)]
    sql("ROLLBACK")


def test_a_long_poll_gives_whole_commits(server, database, sql):
    def poll(parameters, user="root"):
        path = f"/api/{database}/t/_changes?{parameters}"
        return request(server, "GET", path, headers={"Authorization": basic(user, "")})

    sql("CREATE TABLE t (id INT, text TEXT) UNIQUE KEY(id)")
    assert poll("after=0&wait=0") == (
        200,
        {"columns": ["id", "text", "_op", "_version"], "rows": [], "version": 0, "more": False},
    )
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(poll, "after=0&wait=100")
        sql("INSERT INTO t VALUES (1, 'a \"b\"'), (2, NULL)")
        first = version(sql)
        assert waiting.result()[1]["rows"] == [[1, 'a "b"', "insert", first], [2, None, "insert", first]]
    sql("DELETE FROM t WHERE id = 2")
    _, page = poll("after=0&limit=1")
    assert (len(page["rows"]), page["version"], page["more"]) == (2, first, True)
    _, page = poll(f"after={first}&limit=1")
    assert page["rows"] == [[2, None, "delete", version(sql)]] and (page["version"], page["more"]) == (
        version(sql),
        False,
    )
    assert [poll(wrong)[0] for wrong in ("", "after=x", "after=0&wait=999")] == [400] * 3
    sql("TRUNCATE TABLE t")
    assert poll("after=0")[0] == 410

    sql("CREATE USER follower")
    assert poll("after=0", "follower")[0] == 403
    with server.connect(user="follower") as connection:
        for statement in (
            f"SELECT * FROM changes('{database}.t', 0)",
            f"SELECT table_version('{database}.t')",
            f"SHOW VECTOR INDEX FROM {database}.t",
            f"EXPORT VECTOR INDEX ON {database}.t TO 'a'",
            "SELECT * FROM faiss('a')",
        ):
            refused(functools.partial(query, connection), statement, "denied")
    sql("DROP USER follower")
