"""Rows mean the same in every tier, move when they should, and are read with few bytes."""

import json
import math
import os
import random

import pytest
from server import wait_until
from tiering import Node, analyze, files, load_vectors, move, open_tables, refused, tiers, vector

SEED = int(os.environ.get("MODEL_SEED", 0))


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as node:
        yield node


@pytest.mark.parametrize("kind", ["DUPLICATE", "UNIQUE", "sequence"])
def test_random_changes_and_moves_follow_a_model(node, kind):
    rng, model, deleted_at = random.Random(f"{kind}{SEED}"), {}, {}
    sequence = ', "function_column.sequence_col" = "s"' if kind == "sequence" else ""
    node(
        f"CREATE TABLE t (k INT, s INT, e VECTOR(16)) {kind.replace('sequence', 'UNIQUE')} KEY(k) "
        "PARTITION BY RANGE(k) (PARTITION a VALUES LESS THAN (40), PARTITION b VALUES LESS THAN MAXVALUE) "
        "DISTRIBUTED BY HASH(k) BUCKETS 2 "
        f'PROPERTIES("vector_index_type" = "IVF_FLAT", "vector_index_params" = "nlist=4"{sequence})'
    )
    for _ in range(30):
        low, step = (
            rng.randrange(80),
            rng.choices(["insert", "delete", "update", "move", "maintain"], [4, 2, 1, 4, 1])[0],
        )
        chosen = [k for k in model if low <= k < low + 15]
        if step == "insert":
            keys = [k for k in rng.sample(range(80), 15) if kind != "DUPLICATE" or k not in model]
            rows = [(k, rng.randrange(1 << 30), vector(rng)) for k in keys]
            node(f"INSERT INTO t VALUES {', '.join(map(str, rows))}" if rows else "DO 1")
            for k, s, e in rows:
                if kind != "sequence" or s >= (model[k][1] if k in model else deleted_at.get(k, 0)):
                    model[k] = (k, s, e)
        elif step == "delete":
            node(f"DELETE FROM t WHERE k >= {low} AND k < {low + 15}")
            deleted_at |= {k: model.pop(k)[1] for k in chosen}
        elif step == "update":
            node(f"UPDATE t SET s = s + 1 WHERE k >= {low} AND k < {low + 15}")
            model |= {k: (k, model[k][1] + 1, model[k][2]) for k in chosen}
        elif step == "move":
            node(move("t", rng.choice(["hot", "warm", "cold", "cold"]), partitions=rng.choice("ab*")))
        else:
            node(rng.choice(["ADMIN COMPACT TABLE t", "BUILD VECTOR INDEX ON t", "WARM UP TABLE t"]))

        assert [(k, s, json.loads(e)) for k, s, e in node("SELECT * FROM t ORDER BY k")] == sorted(model.values())
        assert node(f"SELECT s FROM t WHERE k = {low}") == [(row[1],) for row in model.values() if row[0] == low]
        near = vector(rng)
        expected = sorted((k for k in model if k != low), key=lambda k: math.dist(model[k][2], near))[:5]
        search = f"SELECT k FROM t WHERE k <> {low} ORDER BY vector_distance(e, {near}) LIMIT 5"
        assert node("SET ivf_nprobe = 100", search) == [(k,) for k in expected]

    node(move("t", "cold"))
    assert open_tables(node.lake / "t")[1] == sorted(model.values())
    node.restart(kill=True)
    assert node("SELECT count(*), sum(s) FROM t") == [(len(model), sum(row[1] for row in model.values()))]


def test_a_policy_cools_by_age_and_a_statement_overrules_it(node):
    node(
        'CREATE STORAGE POLICY p PROPERTIES("cooldown_ttl" = "1h", "archive_ttl" = "30d")',
        'CREATE TABLE t (k INT) PROPERTIES("storage_policy" = "p")',
        "INSERT INTO t VALUES (1), (2)",
        "ADMIN COMPACT TABLE t",
    )
    assert tiers(node, "t") == ["hot"]
    node('ALTER STORAGE POLICY p PROPERTIES("cooldown_ttl" = "1s")')
    wait_until(lambda: tiers(node, "t") == ["warm"] and not files(node.data_dir / "data"))
    node('ALTER STORAGE POLICY p PROPERTIES("archive_ttl" = "1s")')
    wait_until(lambda: tiers(node, "t") == ["cold"])

    assert "stay hot" in node(move("t", "hot"), "SHOW WARNINGS")[0][2]
    node("ADMIN COMPACT TABLE t")
    assert tiers(node, "t") == ["hot"] and open_tables(node.lake / "t")[1] == []
    node("CREATE TABLE copy LIKE t", "CREATE TABLE exempt LIKE t")
    node('ALTER TABLE exempt MODIFY PARTITION (*) SET ("storage_policy" = "")')
    assert node("SHOW STORAGE POLICY USING FOR p") == [("p", "default", "copy", "copy")]
    node('ALTER TABLE t SET ("storage_policy" = "p")')
    wait_until(lambda: tiers(node, "t") == ["cold"])
    assert node("SELECT sum(k) FROM t") == [(3,)]


def test_age_can_count_from_the_end_of_a_partition(node):
    node(
        "CREATE STORAGE POLICY p "
        'PROPERTIES("cooldown_ttl" = "2h", "archive_ttl" = "30d", "age_from" = "partition_end")',
        "CREATE TABLE t (day DATE NOT NULL) AUTO PARTITION BY RANGE (date_trunc(day, 'day')) () "
        'PROPERTIES("storage_policy" = "p")',
        "INSERT INTO t SELECT date_sub(curdate(), INTERVAL value DAY) FROM generate_series(0, 40) WHERE value % 20 = 0",
    )
    wait_until(lambda: tiers(node, "t") == ["cold", "warm", "hot"])


def test_a_cold_search_reads_little_and_keeps_only_footers(node):
    search = load_vectors(node, 60_000, dim=32)
    # These vectors have no clusters, so the recall target would take a fifth of the lists.
    node(narrow := "SET GLOBAL ivf_nprobe = 36")
    hot = node(search)
    assert "hot_bytes" in analyze(node, search)
    node(move("v", "cold"))
    node.restart()
    node(narrow)
    stored, first = sum(path.stat().st_size for path in files(node.lake)), analyze(node, search)
    assert first["cold_bytes"] < stored / 8 and first["rows_unindexed"] == 0 and first["hot_requests"] == 1, (
        "the centroids"
    )
    assert node(search) == hot
    assert len(node("SELECT * FROM v")) == 60_000
    assert sum(path.stat().st_size for path in files(node.data_dir / "cache-1")) < stored / 100
    wait_until(lambda: [path.suffix for path in files(node.data_dir / "data")] == [".centroids"])

    # A filter that leaves the nearest lists short makes the probe widen.
    filtered = search.replace("ORDER", "WHERE id % 97 = 0 ORDER")
    assert node(filtered) == node(filtered.replace("vector_distance", "l2_distance"))


def test_a_search_of_cached_rows_outlives_the_cache(node):
    search = load_vectors(node, 20_000)
    hot = node(search)
    node(move("v", "warm"))
    for spoil in (lambda path: path.write_bytes(bytes(path.stat().st_size)), lambda path: path.unlink()):
        node("WARM UP TABLE v")
        assert node(search) == hot and "warm_requests" not in analyze(node, search)
        for path in files(node.data_dir / "cache-1"):
            spoil(path)
        assert analyze(node, search)["warm_requests"] > 0 and node(search) == hot


def test_the_disk_cache_is_bounded_and_survives_restarts_and_damage(tmp_path):
    with Node(tmp_path, flags=["--disk-cache-size", "3MiB"]) as node:
        cache, scan = node.data_dir / "cache-1", "SELECT sum(l1_distance(e, e)), sum(n) FROM {}"
        search = load_vectors(node, 5_000)
        load_vectors(node, 80_000, "big")
        hot = node(search)
        node(move("v", "warm"), move("big", "warm"), "WARM UP TABLE v")
        refused(node, "WARM UP TABLE big", "do not fit", "--disk-cache-size")
        assert analyze(node, scan.format("big"))["warm_bytes"] > 5e6
        assert sum(path.stat().st_size for path in files(cache)) <= 3 << 20
        node.restart(kill=True)
        counters = analyze(node, scan.format("v"))
        assert counters["cache_bytes"] > 0 and "warm_requests" not in counters

        for path in files(cache):
            path.write_bytes(bytes(path.stat().st_size // (1 + len(path.name) % 2)))
        node.restart()
        assert node(search) == hot and node(scan.format("v")) == [(0, 22_500)]
        node("DROP TABLE v, big")
        wait_until(lambda: not files(cache))


@pytest.mark.parametrize("zorder", ["", "x, y"])
def test_clustering_lets_filters_skip_most_pages(node, zorder):
    node(
        "CREATE TABLE t (k INT, x INT, y INT, at DATETIME) UNIQUE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1 "
        f'PROPERTIES("zorder_columns" = "{zorder}")',
        "INSERT INTO t SELECT value, value * 7 % 1000, value * 13 % 997, from_unixtime(value * 31 % 1009 * 86400) "
        "FROM generate_series(1, 270000)",
    )
    filters = ["x < 50", "y > 950"] if zorder else ["k = 777", "at < '1970-02-01'"]
    statements = [f"SELECT count(*), sum(k) FROM t WHERE {condition}" for condition in filters]
    hot = list(map(node, statements))
    node(move("t", "cold"))
    assert list(map(node, statements)) == hot
    for statement in statements:
        counters = analyze(node, statement.replace("k = 777", "k BETWEEN 777 AND 778"))
        assert counters["pages_pruned"] > counters["pages_read"], statement

    # Identities are found in every run, and runs can be merged again.
    node("UPDATE t SET x = -1 WHERE k % 5000 = 0", "DELETE FROM t WHERE k % 5000 = 1")
    for change in ["DO 1", move("t", "hot")]:
        assert node(change, "SELECT count(*), sum(x = -1) FROM t") == [(270_000 - 54, 54)]
        assert node("SELECT x FROM t WHERE k = 123456") == [(192,)]


def test_the_default_resource_keeps_a_node_from_joining(node, tmp_path):
    node("CREATE TABLE t AS SELECT 1 AS k", move("t", "warm"))
    joiner = Node(tmp_path / "joiner", flags=["--join", f"127.0.0.1:{node.rpc_port}"])
    with pytest.raises(AssertionError, match="default resource"), joiner:
        pass
    node(f'CREATE RESOURCE r PROPERTIES("type" = "local", "path" = "{tmp_path}/shared")', move("t", "warm", "r"))
    with joiner:
        assert joiner("SELECT * FROM t") == [(1,)]
        refused(joiner, move("t", "cold", "default"), "one node")
