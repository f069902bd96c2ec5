"""LATERAL joins, nearest groups and top-k above a join, against a model. Every list is probed, so answers are exact."""

import functools
import math
import random
from collections import namedtuple

import pytest
from server import query
from tiering import refused
from vectors import INDEXED, plan

Row = namedtuple("Row", "id g tag v")
RNG = random.Random(7)


def make(number):
    """Small integers, so that distances are exact and often tie."""
    vector = None if RNG.random() < 0.03 else [RNG.randrange(-9, 10) for _ in range(4)]
    return Row(number, None if RNG.random() < 0.02 else RNG.randrange(40), RNG.choice("abc"), vector)


ROWS = [make(number) for number in range(3000)]
OUTER = [make(number) for number in range(24)] + [Row(24, 3, "a", None), Row(25, 99, "z", [0, 0, 0, 0])]
LIVE = [row for row in ROWS if row.id % 17]
POINT = [1, 2, -3, 0]


def distance(a, b):
    return None if a is None or b is None else math.sqrt(sum((x - y) ** 2 for x, y in zip(a, b, strict=True)))


def ordered(rows, vector):
    return sorted(rows, key=lambda row: (math.inf if (d := distance(row.v, vector)) is None else d, row.id))


def values(rows):
    return ", ".join(f"({', '.join('NULL' if value is None else repr(value) for value in row)})" for row in rows)


@pytest.fixture(scope="module", params=["server", "cluster"])
def sql(request):
    with request.getfixturevalue(request.param).connect() as connection:
        sql = functools.partial(query, connection)
        sql("CREATE DATABASE shapes")
        sql("USE shapes")
        columns = "(id BIGINT, g INT, tag VARCHAR(8), v VECTOR(4)) UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 3"
        sql(f'CREATE TABLE t {columns} PROPERTIES({INDEXED}, "replication_num" = "1")')
        for table in ("plain", "q"):
            sql(f"CREATE TABLE {table} {columns}")
        sql(f"INSERT INTO t VALUES {values(ROWS[:2900])}")
        sql("BUILD VECTOR INDEX ON t")
        sql(f"INSERT INTO t VALUES {values(ROWS[2900:])}")
        sql("DELETE FROM t WHERE id % 17 = 0")
        sql("INSERT INTO plain SELECT * FROM t")
        sql(f"INSERT INTO q VALUES {values(OUTER)}")
        sql("SET ivf_nprobe = 100000")
        yield sql
        sql("DROP DATABASE shapes")


def both(a, b, test):
    return a is not None and b is not None and test(a, b)


FILTERS = {
    "TRUE": lambda t, q: True,
    "t.tag = 'b'": lambda t, q: t.tag == "b",
    "t.g = q.g": lambda t, q: t.g is not None and t.g == q.g,
    "t.id <> q.id": lambda t, q: t.id != q.id,
    "t.id < q.id * 3 AND t.tag <> 'c'": lambda t, q: t.id < q.id * 3 and t.tag != "c",
    "t.tag = q.tag AND t.g > q.g + 1": lambda t, q: t.tag == q.tag and both(t.g, q.g, lambda a, b: a > b + 1),
    "t.g = q.g OR t.id = 5": lambda t, q: (t.g is not None and t.g == q.g) or t.id == 5,
    "q.id > 20": lambda t, q: q.id > 20,
    "vector_distance(t.v, q.v) < 2": lambda t, q: both(distance(t.v, q.v), 2, lambda a, b: a < b),
    "vector_distance(t.v, q.v) > 3": lambda t, q: both(distance(t.v, q.v), 3, lambda a, b: a > b),
}


def lateral(table, condition, rest, join=","):
    inner = f"SELECT t.id, vector_distance(t.v, q.v) d FROM {table} t WHERE {condition} ORDER BY {rest}"
    return f"SELECT q.id, n.id, n.d FROM q {join} LATERAL ({inner}) n{'' if join == ',' else ' ON TRUE'}"


def expected(condition, first, last):
    found = {q.id: ordered([t for t in LIVE if FILTERS[condition](t, q)], q.v)[first:last] for q in OUTER}
    return [(q.id, t.id, distance(t.v, q.v)) for q in OUTER for t in found[q.id]]


def same(found, wanted):
    assert sorted(found, key=repr) == sorted(wanted, key=repr)


@pytest.mark.parametrize("table", ["t", "plain"])
@pytest.mark.parametrize("condition", FILTERS)
def test_lateral_finds_each_outer_rows_nearest(sql, table, condition):
    same(sql(lateral(table, condition, "d, t.id LIMIT 4 OFFSET 1")), expected(condition, 1, 5))
    # Without a tie-breaker only the distances are certain.
    statement, wanted = lateral(table, condition, "d LIMIT 3", "LEFT JOIN"), expected(condition, 0, 3)
    wanted += [(q.id, None, None) for q in OUTER if q.id not in {row[0] for row in wanted}]
    same([(q, t is None, d) for q, t, d in sql(statement)], [(q, t is None, d) for q, t, d in wanted])
    assert sql("SHOW WARNINGS") == []
    assert ("IVF_FLAT" in plan(sql, statement)) == (table == "t")


def test_lateral_shares_one_search(sql):
    statement = lateral("t", "t.id <> q.id", "d LIMIT 3").replace("FROM q", "FROM (SELECT * FROM q WHERE id < 24) q")
    (line,) = [line for line in plan(sql, statement, analyze=True).splitlines() if "NearestJoin" in line]
    # No backend applied a filter.
    assert "pages_read=0," in line and "outer_filter" in line


def test_lateral_takes_any_spelling(sql):
    wanted = [(q, t) for q, t, _ in expected("TRUE", 0, 2)]
    for source in (
        "q CROSS JOIN LATERAL (SELECT * FROM t ORDER BY vector_distance(q.v, v), id LIMIT 2) n",
        "q, LATERAL (SELECT id FROM t ORDER BY l2_distance(t.v, q.v), id LIMIT 2) n",
        "q, LATERAL (SELECT x FROM (SELECT id x, v w FROM t) s ORDER BY vector_distance(w, q.v), x LIMIT 2) n(id)",
        "q, LATERAL (SELECT id FROM t WHERE id IN (SELECT id FROM t) ORDER BY vector_distance(v, q.v), id LIMIT 2) n",
    ):
        same(sql(f"SELECT q.id, n.id FROM {source}"), wanted)
    own = "FROM t a, LATERAL (SELECT id FROM t WHERE t.id <> a.id ORDER BY vector_distance(t.v, a.v), id LIMIT 1) n"
    same(
        sql(f"SELECT a.id, n.id {own} WHERE a.id < 9"),
        [(a.id, ordered([t for t in LIVE if t != a], a.v)[0].id) for a in LIVE if a.id < 9],
    )
    near = "LATERAL (SELECT id, 1 one, q.g FROM t ORDER BY vector_distance(t.v, q.v), id LIMIT {}) n"
    assert sql(f"SELECT count(*) FROM q, {near.format(7)}") == [(7 * len(OUTER),)]
    assert sql(f"SELECT count(*), count(one), count(n.g) FROM q LEFT JOIN {near.format(0)} ON 1 = 1") == [(26, 0, 0)]
    same(sql(f"SELECT q.id, n.id FROM q JOIN {near.format(2)} ON n.id > 999"), [it for it in wanted if it[1] > 999])


def test_lateral_needs_no_vectors(sql):
    latest = "LATERAL (SELECT id FROM t WHERE t.g = q.g ORDER BY id DESC LIMIT 2) n"
    found = {q.id: [t.id for t in LIVE if t.g is not None and t.g == q.g][-2:] or [None] for q in OUTER}
    same(sql(f"SELECT q.id, n.id FROM q LEFT JOIN {latest} ON TRUE"), [(q, t) for q in found for t in found[q]])


def test_lateral_refuses_what_it_cannot_do(sql):
    grouped = "SELECT g FROM t WHERE t.tag = q.tag GROUP BY g ORDER BY count(*) LIMIT 1"
    refused(sql, f"SELECT * FROM q, LATERAL ({grouped}) n", "LATERAL", "grouping")
    refused(sql, lateral("t", "TRUE", "d LIMIT 1 OFFSET 1", "LEFT JOIN"), "LATERAL", "OFFSET")
    for vector in ("[1, 2]", "[]"):
        wrong = lateral("t", "TRUE", "d LIMIT 1").replace("FROM q", f"FROM (SELECT 1 id, {vector} v) q")
        refused(sql, wrong, "dimensions")


@pytest.mark.parametrize("keys", ["g", "tag", "g, tag", "id"])
@pytest.mark.parametrize("k", [1, 10, 45, 5000])
def test_nearest_groups(sql, keys, k):
    least = {}
    for row in ordered([row for row in LIVE if row.id > 40], POINT):
        least.setdefault(tuple(getattr(row, key) for key in keys.split(", ")), distance(row.v, POINT))
    start = f"SELECT {keys}, min(vector_distance(v, {POINT})) d FROM t WHERE id > 40 GROUP BY {keys} ORDER BY d"
    found = sql(f"{start} LIMIT {k}")
    assert [row[-1] for row in found] == list(least.values())[:k]
    assert all(least[row[:-1]] == row[-1] for row in found)
    assert f"k={k} groups" in plan(sql, f"{start} LIMIT {k}")
    tied = f"{start}, {keys} LIMIT {k}"
    assert sql(tied) == sql(tied.replace("FROM t", "FROM plain"))


@pytest.mark.parametrize(
    ("statement", "obstacle"),
    [
        ("SELECT g, count(*) FROM t GROUP BY g ORDER BY min(D), g", "a second aggregate"),
        ("SELECT g FROM t GROUP BY g HAVING min(D) > 2 ORDER BY min(D), g", "HAVING"),
        ("SELECT g % 3 h FROM t GROUP BY h ORDER BY min(D), h", "expressions"),
        ("SELECT g FROM t GROUP BY g ORDER BY max(D), g", "farthest"),
        ("SELECT t.id, q.id FROM t JOIN q ON t.g = q.g AND t.id < q.id * 50 ORDER BY D, 1, 2", "more than equal keys"),
        ("SELECT t.id, q.id FROM q LEFT JOIN t ON t.g = q.g ORDER BY D, 1, 2", "outer join"),
        ("SELECT t.id FROM t JOIN generate_series(9, 20000) s ON t.id = s.value ORDER BY D, 1", "too many rows"),
        ("SELECT t.id, q.id FROM t JOIN q ON t.g = q.g WHERE q.id < 5 ORDER BY D, 1, 2", None),
        ("SELECT t.id, q.id FROM q JOIN t ON t.g = q.g AND t.tag = q.tag ORDER BY D, 1, 2", None),
        ("SELECT t.id, q.tag FROM t LEFT JOIN q ON t.id = q.id ORDER BY D, 1", None),
        ("SELECT t.id, a.id, b.id FROM t JOIN q a ON t.g = a.id JOIN q b ON t.tag = b.tag ORDER BY D, 1, 2, 3", None),
        ("SELECT t.id FROM t JOIN q ON t.id = q.id + 100000 ORDER BY D, 1", None),
        ("SELECT id FROM t WHERE g IN (SELECT g FROM q WHERE id < 3) ORDER BY D, 1", None),
        ("SELECT id FROM t WHERE g NOT IN (SELECT id FROM q) ORDER BY D, 1", None),
        ("SELECT id FROM t WHERE g NOT IN (SELECT nullif(id, 3) FROM q) ORDER BY D, 1", None),
        (
            "SELECT id FROM t WHERE NOT EXISTS (SELECT 1 FROM generate_series(0, 39) WHERE value = g) ORDER BY D, 1",
            None,
        ),
        ("SELECT t.g FROM t JOIN q ON t.tag = q.tag AND q.id = 2 GROUP BY t.g ORDER BY min(D), 1", None),
    ],
)
def test_a_top_k_uses_the_index_or_says_why_not(sql, statement, obstacle):
    statement = statement.replace("(D)", "( D )").replace(" D", f" vector_distance(t.v, {POINT})") + " LIMIT 12"
    found, warnings = sql(statement), sql("SHOW WARNINGS")
    assert found == sql(statement.replace("vector_distance", "l2_distance"))
    assert ("IVF_FLAT" in plan(sql, statement)) == (obstacle is None)
    assert [obstacle in message for _, _, message in warnings] == ([True] if obstacle else [])
