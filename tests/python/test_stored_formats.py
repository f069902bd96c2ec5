"""Every frozen data directory must open, whole. They are never changed: a release with a new format adds one, by
`python tests/python/test_stored_formats.py NAME`."""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from server import User, query, wait_until
from tiering import Node, analyze, move, tiers

FROZEN = Path(__file__).parent / "frozen"
NO_BACKGROUND = "flush_ms=4000000000"
VECTOR = ", ".join(f"sin(value * {axis + 1.5})" for axis in range(4))
SEARCH = "SELECT id FROM items PARTITION ({}) ORDER BY vector_distance(v, [0.5, 0, -0.5, 1]) LIMIT 5"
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
    "CREATE VIEW negative AS SELECT id FROM items WHERE n < 0",
    'CREATE STORAGE POLICY later PROPERTIES("cooldown_ttl" = "36500d")',
    'CREATE TABLE sessions (id VARCHAR(8) PRIMARY KEY, step INT) ENGINE=STATE PROPERTIES("key_prefix" = "hash:")',
    "CREATE USER ann IDENTIFIED BY 'frozen'",
    "GRANT SELECT ON `default`.typed TO ann",
]
# These stay in the log and the tails.
LAST = [
    "BACKUP GLOBAL SNAPSHOT everything TO `default`",
    "BACKUP SNAPSHOT `default`.tables TO `default`",
    "DELETE FROM items WHERE id IN (4, 5100, 5600)",
    "INSERT INTO typed (text) VALUES ('in a tail')",
]
QUERIES = [
    "SELECT count(*), sum(id), sum(n), min(added), sum(round(l1_distance(v, [0, 0, 0, 0]) * 1000)) FROM items",
    "SELECT id, n, _op FROM changes('items', 0) WHERE id IN (3, 4, 5600) ORDER BY _version, id",
    "SELECT * FROM typed ORDER BY id",
    "SELECT * FROM negative",
    "SELECT * FROM sessions ORDER BY id",
    *(SEARCH.format(tier) for tier in TIERS),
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


def contents(node):
    redis = node.redis()
    readers = {
        "string": lambda key: [redis.get(key), redis.expiretime(key)],
        "hash": redis.hgetall,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: redis.zrange(key, 0, -1, withscores=True),
        "stream": lambda key: [redis.xrange(key), redis.xpending(key, "readers")["pending"]],
    }
    found = {key: readers[redis.type(key)](key) for key in sorted(redis.keys())}
    return json.loads(json.dumps(found | {text: node(text) for text in QUERIES}, default=str))


@pytest.mark.parametrize("name", ["1"])
def test_a_frozen_directory_opens_whole(tmp_path, name):
    with tarfile.open(FROZEN / f"{name}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "contents.json").read_text())
    with Node(tmp_path, NO_BACKGROUND) as node:
        assert contents(node) == expected
        assert tiers(node, "items") == ["hot", "hot,warm", "hot,cold"]
        counters = analyze(node, SEARCH.format("hot"))
        assert counters["lists_probed"] > 0 and counters["rows_unindexed"] == 0
        with User(node, "ann", "frozen").connect(database="default") as connection:
            assert query(connection, "SELECT count(*) FROM typed") == [(3,)]
        node("CREATE DATABASE copy", "RESTORE SNAPSHOT copy.tables FROM `default` ON (items, typed)")
        assert node("SELECT count(*), sum(id) FROM copy.items") == [(6000, 5999 * 3000)]

        node("ADMIN COMPACT TABLE items", move("items", "hot"))
        node.restart()
        assert contents(node) == expected
        assert "damage" not in node.log.read_text()


def freeze(name):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # With so short a log, both groups soon take snapshots.
        node = Node(folder, f"{NO_BACKGROUND},snapshot_log_bytes=256")
        with node:
            node(*SETUP)
            write_state(node.redis(), "early")
            wait_until(lambda: all(any(node.data_dir.glob(f"{group}/*snapshot*")) for group in ("catalog", "state")))
        node.flags = ["--tuning", NO_BACKGROUND]
        with node:
            node(*LAST)
            write_state(node.redis(), "late")
            (folder / "contents.json").write_text(json.dumps(contents(node), indent=1))
        with tarfile.open(FROZEN / f"{name}.tar.gz", "x:gz") as archive:
            archive.add(folder / "contents.json", "contents.json")
            archive.add(node.data_dir, "data", filter=lambda it: None if it.name.startswith("data/cache") else it)


if __name__ == "__main__":
    freeze(sys.argv[1])
