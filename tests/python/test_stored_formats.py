"""Every frozen data directory must open, whole. They are never changed: a release with a new format adds one, by
`python tests/python/test_stored_formats.py NAME`."""

import hashlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder
from loading import stream_load
from server import User, query, wait_until
from tiering import Node, analyze, move, tiers

FROZEN = Path(__file__).parent / "frozen"
NO_BACKGROUND = "flush_ms=4000000000"
VECTOR = ", ".join(f"sin(value * {axis + 1.5})" for axis in range(4))
SEARCH = "SELECT id FROM items PARTITION ({}) ORDER BY vector_distance(v, [0.5, 0, -0.5, 1]) LIMIT 5"
METRICS = ["cosine", "inner_product"]
BY_METRIC = "SELECT n FROM events ORDER BY vector_distance(by_{}, [0.5, 0, -0.5, 1]) LIMIT 5"
SCRIPT = "return {ARGV[1], 'frozen'}"
TIERS = ["hot", "warm", "cold"]

SETUP = [
    "CREATE TABLE items (id BIGINT, n INT, dropped TEXT, v VECTOR(4)) UNIQUE KEY(id) PARTITION BY RANGE(id) ("
    " PARTITION hot VALUES LESS THAN (5000), PARTITION warm VALUES LESS THAN (5500),"
    " PARTITION cold VALUES LESS THAN (6000))"
    ' DISTRIBUTED BY HASH(id) BUCKETS 1 PROPERTIES("vector_index_type" = "IVF_FLAT", "change_retention" = "36500d")',
    f"INSERT INTO items SELECT value, value % 7, 'x', [{VECTOR}] FROM generate_series(0, 5999)",
    "BUILD VECTOR INDEX ON items",
    "UPDATE items SET n = -1 WHERE id = 3",
    "ADMIN COMPACT TABLE items",
    "BUILD VECTOR INDEX ON items",
    *(move("items", tier, partitions=tier) for tier in TIERS[1:]),
    "ALTER TABLE items DROP COLUMN dropped",
    "ALTER TABLE items ADD COLUMN added VARCHAR(8) DEFAULT 'new'",
    "CREATE TABLE typed (id INT AUTO_INCREMENT PRIMARY KEY, b BOOLEAN, d DECIMAL(20, 4), f DOUBLE, day DATE,"
    " at DATETIME(6), text TEXT, j JSON, a ARRAY<INT>)",
    "INSERT INTO typed VALUES (NULL, TRUE, -1.25, 1e300, '2024-02-29', '2024-02-29 01:02:03.456789', 'žluť 火',"
    """ '{"k": [1, null]}', [1, 2]), (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)""",
    "ADMIN COMPACT TABLE typed",
    "CREATE TABLE events (city VARCHAR(8), n INT, by_cosine VECTOR(4), by_inner_product VECTOR(4)) DUPLICATE KEY(city)"
    " PARTITION BY LIST(city) (PARTITION north VALUES IN ('Oslo', 'Riga'), PARTITION south VALUES IN ('Rome'))"
    " DISTRIBUTED BY HASH(n) BUCKETS 1",
    f"INSERT INTO events SELECT IF(value % 3 = 0, 'Rome', 'Oslo'), value, [{VECTOR}], [{VECTOR}]"
    " FROM generate_series(1, 600)",
    *(f'CREATE INDEX {it} ON events (by_{it}) USING ANN PROPERTIES("metric_type" = "{it}")' for it in METRICS),
    "ADMIN COMPACT TABLE events",
    "BUILD VECTOR INDEX ON events",
    "CREATE TABLE readings (id INT, at INT) UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1 PROPERTIES("
    ' "function_column.sequence_col" = "at", "sequence_lateness_seconds" = "2000000000")',
    "INSERT INTO readings VALUES (1, 5), (2, 5)",
    "DELETE FROM readings WHERE id = 1",
    "ADMIN COMPACT TABLE readings",
    'CREATE TABLE visits (id INT PRIMARY KEY, n INT) ENGINE=STATE PROPERTIES("ttl" = "20000d")',
    "CREATE VIEW negative AS SELECT id FROM items WHERE n < 0",
    'CREATE STORAGE POLICY later PROPERTIES("cooldown_ttl" = "36500d")',
    'CREATE TABLE sessions (id VARCHAR(8) PRIMARY KEY, step INT) ENGINE=STATE PROPERTIES("key_prefix" = "hash:")',
    "CREATE USER ann IDENTIFIED BY 'frozen'",
    "GRANT SELECT ON `default`.typed TO ann",
    "CREATE ROLE reader",
    "GRANT READ ON STATE 'string:' TO reader",
    "GRANT reader TO ann",
]
# These stay in the log and the tails.
LAST = [
    "BACKUP GLOBAL SNAPSHOT everything TO `default`",
    "BACKUP SNAPSHOT `default`.tables TO `default`",
    "DELETE FROM items WHERE id IN (4, 5100, 5600)",
    "DELETE FROM events WHERE n = 6",
    "INSERT INTO typed (text) VALUES ('in a tail')",
]
QUERIES = [
    "SELECT count(*), sum(id), sum(n), min(added), sum(round(l1_distance(v, [0, 0, 0, 0]) * 1000)) FROM items",
    "SELECT id, n, _op FROM changes('items', 0) WHERE id IN (3, 4, 5600) ORDER BY _version, id",
    "SELECT * FROM typed ORDER BY id",
    "SELECT * FROM negative",
    "SELECT * FROM sessions ORDER BY id",
    "SELECT city, count(*), sum(n) FROM events GROUP BY city ORDER BY city",
    *(SEARCH.format(tier) for tier in TIERS),
    *(BY_METRIC.format(metric) for metric in METRICS),
]


def write_state(redis, suffix):
    redis.set(f"string:{suffix}", "value", exat=4_000_000_000)
    redis.hset(f"hash:{suffix}", "step", 7)
    redis.rpush(f"list:{suffix}", "a", "b")
    redis.sadd(f"set:{suffix}", "m")
    redis.zadd(f"zset:{suffix}", {"low": -1.5, "high": 2})
    redis.xadd(f"stream:{suffix}", {"field": "value"}, id="1-1")
    redis.xgroup_create(f"stream:{suffix}", "readers", id="0")
    redis.xreadgroup("readers", "ann", {f"stream:{suffix}": ">"})
    for priority in (3, 9, 5):
        redis.execute_command("QPUSH", f"queue:{suffix}", priority, f"job {priority}")
    redis.execute_command("QACK", f"queue:{suffix}", redis.execute_command("QPOP", f"queue:{suffix}")[0])


def contents(node, queries):
    redis = node.redis()
    readers = {
        "string": lambda key: [redis.get(key), redis.expiretime(key)],
        "hash": redis.hgetall,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: redis.zrange(key, 0, -1, withscores=True),
        "stream": lambda key: [redis.xrange(key), redis.xpending(key, "readers")["pending"]],
        "queue": lambda key: redis.execute_command("QLEN", key),
    }
    keys = {key: readers[redis.type(key)](key) for key in sorted(redis.keys())}
    return json.loads(json.dumps({"keys": keys, "rows": {text: node(text) for text in queries}}, default=str))


@pytest.fixture(params=sorted(FROZEN.glob("*.tar.gz")), ids=lambda path: path.name)
def expected(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "contents.json").read_text())


def test_a_frozen_directory_opens_whole(tmp_path, expected):
    with Node(tmp_path, NO_BACKGROUND) as node:
        assert contents(node, expected["rows"]) == expected
        assert tiers(node, "items") == ["hot", "hot,warm", "hot,cold"]
        for search in [*map(SEARCH.format, TIERS), *map(BY_METRIC.format, METRICS)]:
            counters = analyze(node, search)
            assert counters["lists_probed"] > 0 and counters["rows_unindexed"] == 0, search
        lake = QueryBuilder().register("t", DeltaTable(str(node.lake / "items")))
        assert pa.table(lake.execute("SELECT id FROM t WHERE id NOT IN (5100, 5600)").read_all()).num_rows == 998
        node("CREATE DATABASE copy", "RESTORE SNAPSHOT copy.tables FROM `default` ON (items, typed)")
        assert node("SELECT count(*), sum(id) FROM copy.items") == [(6000, 5999 * 3000)]

        node("ADMIN COMPACT TABLE items", move("items", "hot"))
        node.restart()
        assert contents(node, expected["rows"]) == expected
        assert "damage" not in node.log.read_text()


def test_a_frozen_directory_keeps_its_rules(tmp_path, expected):
    with Node(tmp_path, NO_BACKGROUND) as node:
        with User(node, "ann", "frozen").connect(database="default") as connection:
            assert query(connection, "SELECT count(*) FROM typed") == [(3,)]
        assert node.redis(username="ann", password="frozen").get("string:early") == "value"
        assert node("INSERT INTO readings VALUES (1, 4)", "SELECT id FROM readings ORDER BY id") == [(2,), (3,)]
        redis = node.redis()
        assert redis.evalsha(hashlib.sha1(SCRIPT.encode()).hexdigest(), 0, "still") == ["still", "frozen"]
        for queue in ("queue:early", "queue:late"):
            assert [redis.execute_command("QPOP", queue)[1:] for _ in range(2)] == [[5, "job 5"], [3, "job 3"]]
        assert redis.hset("visits:1", "n", 1) and redis.ttl("visits:1") > 19_999 * 86_400


def test_a_frozen_snapshot_is_restored_elsewhere(tmp_path, expected):
    backups = "data/objects/hearth.backups"
    with Node(tmp_path / "elsewhere") as node:
        shutil.copytree(tmp_path / backups, tmp_path / "elsewhere" / backups, dirs_exist_ok=True)
        node("RESTORE GLOBAL SNAPSHOT everything FROM `default`")
        assert contents(node, [])["keys"] == {key: it for key, it in expected["keys"].items() if "early" in key}
        assert node("SELECT count(*), sum(id) FROM items") == [(6000, 5999 * 3000)]
        with User(node, "ann", "frozen").connect(database="default") as connection:
            assert query(connection, "SELECT count(*) FROM typed") == [(2,)]


def freeze(name):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # With so short a log, both groups soon take snapshots.
        node = Node(folder, f"{NO_BACKGROUND},snapshot_log_bytes=256")
        with node:
            node(*SETUP)
            write_state(node.redis(), "early")
            node.redis().script_load(SCRIPT)
            assert stream_load(node, "default", b"3\t5\n", "readings", label="frozen")["Status"] == "Success"
            wait_until(lambda: all(any(node.data_dir.glob(f"{group}/*snapshot*")) for group in ("catalog", "state")))
        node.flags = ["--tuning", NO_BACKGROUND]
        with node:
            node(*LAST)
            write_state(node.redis(), "late")
            (folder / "contents.json").write_text(json.dumps(contents(node, QUERIES), indent=1))
        with tarfile.open(FROZEN / f"{name}.tar.gz", "x:gz") as archive:
            archive.add(folder / "contents.json", "contents.json")
            archive.add(node.data_dir, "data", filter=lambda it: None if it.name.startswith("data/cache") else it)


if __name__ == "__main__":
    freeze(sys.argv[1])
