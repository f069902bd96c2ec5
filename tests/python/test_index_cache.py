"""An index that is larger than its cache gives the same answers, and a search reads little of it."""

import functools

import pytest
from server import query, wait_until
from tiering import Node, analyze, load_vectors, move

ROWS = 24_000
NEAR = f"vector_distance(e, {[0.25] * 16})"
NARROW = [
    f"SELECT id FROM v ORDER BY {NEAR} LIMIT 10",
    f"SELECT id FROM v WHERE n < 5 ORDER BY {NEAR} LIMIT 10",
    f"SELECT n FROM v GROUP BY n ORDER BY min({NEAR}) LIMIT 3",
    "SELECT q.id, t.id FROM v q, LATERAL (SELECT id FROM v ORDER BY vector_distance(e, q.e) LIMIT 5) t "
    "WHERE q.id < 3 ORDER BY 1, 2",
]
WIDE = f"SELECT id FROM v WHERE {NEAR} < 2 ORDER BY id"


def cached_bytes(sql):
    return sql("SHOW BACKENDS")[0][-4]


def bytes_read(counters):
    return sum(count for name, count in counters.items() if name in ("hot_bytes", "warm_bytes", "cache_bytes"))


@pytest.mark.parametrize("tier", ["hot", "warm"])
def test_a_search_reads_only_the_lists_that_it_probes(tmp_path, tier):
    with Node(tmp_path) as node:
        load_vectors(node, ROWS, buckets=4)
        node("DELETE FROM v WHERE id % 101 = 0", "ADMIN COMPACT TABLE v", "BUILD VECTOR INDEX ON v", move("v", tier))
        size = node("SHOW VECTOR INDEX")[0][9]
        with node.connect(database="default") as connection:
            sql = functools.partial(query, connection)
            sql("SET ivf_nprobe = 8")
            answers = {statement: sql(statement) for statement in [*NARROW, WIDE]}
            assert all(answers.values()) and sql("SHOW WARNINGS") == []
            with_room = bytes_read(analyze(sql, NARROW[0]))

            for capacity in (size * 3 // 4, size // 4):
                sql(f"SET GLOBAL vector_cache_size = {capacity}")
                for statement in [WIDE, *NARROW, *NARROW]:
                    assert sql(statement) == answers[statement]
                    assert ["vector_cache_size is too small" in row[2] for row in sql("SHOW WARNINGS")] == [True]
                counters = analyze(sql, NARROW[0])
                assert with_room < bytes_read(counters) < with_room + size / 10 and counters["rows_unindexed"] == 0
                assert capacity - size / 3 < cached_bytes(sql) <= capacity

            sql("SET GLOBAL vector_cache_size = 0")
            assert sql(NARROW[0]) == answers[NARROW[0]] and analyze(sql, NARROW[0])["lists_probed"] == 8

            sql("SET GLOBAL vector_cache_size = DEFAULT")
            assert sql(NARROW[0]) == answers[NARROW[0]] and sql("SHOW WARNINGS") == []
            assert bytes_read(analyze(sql, NARROW[0])) == with_room


def test_a_full_cache_takes_in_what_is_searched_after_a_deep_cut(tmp_path):
    with Node(tmp_path) as node:
        first, second = (load_vectors(node, ROWS // 2, table, buckets=1) for table in "vw")
        size = node("SHOW VECTOR INDEX")[0][9]
        node("SET GLOBAL vector_cache_size = 0", f"SET GLOBAL vector_cache_size = {size * 3 // 2}")
        for search in (first, second):
            reads = [bytes_read(analyze(node, search)) for _ in range(8)]
            assert reads[0] > size / 2 > reads[-1]


@pytest.mark.parametrize("share_kept", [0, 0.5], ids=["directory", "lists"])
def test_damage_met_in_reading_a_few_lists_is_repaired(tmp_path, share_kept):
    with Node(tmp_path, flags=["--vector-cache-size", "100KiB"]) as node:
        search = load_vectors(node, ROWS, buckets=1)
        node("ADMIN COMPACT TABLE v", "BUILD VECTOR INDEX ON v")
        exact = node(search.replace("vector_distance", "l2_distance"))
        damaged = list(node.data_dir.glob("data/*.ivf"))
        for path in damaged:
            sound = path.read_bytes()
            path.write_bytes(sound[: int(share_kept * len(sound))].ljust(len(sound), b"\0"))
        node.restart()
        assert damaged and node("SET ivf_nprobe = 40", search) == exact
        wait_until(lambda: not any(path.exists() for path in damaged))
        wait_until(lambda: analyze(node, search)["rows_unindexed"] == 0)
