"""A search that comes again skips planning, and finds its filter remembered. Neither may change its answer."""

import random

import numpy as np
import pytest
from server import error_of, query
from vectors import INDEXED, embedded, fill, literal
from web import metrics

ROWS = 20_000
POINTS, _ = embedded(ROWS, 8)


@pytest.fixture
def table(server, database, sql):
    """The model: a row for each id."""
    sql(
        "CREATE TABLE t (id BIGINT, tenant INT, tag VARCHAR(8), n TINYINT, v VECTOR(8)) UNIQUE KEY(id, tenant)"
        " PARTITION BY RANGE(tenant) (PARTITION low VALUES LESS THAN (500), PARTITION high VALUES LESS THAN (MAXVALUE))"
        f" DISTRIBUTED BY HASH(tenant) BUCKETS 2 PROPERTIES({INDEXED})"
    )
    ids = np.arange(ROWS)
    columns = {"id": ids, "tenant": ids % 1000, "tag": [f"t{id % 3}" for id in ids], "n": ids % 7, "v": POINTS}
    fill(server, database, "t", **columns)
    sql("BUILD VECTOR INDEX ON t")
    sql("SET ivf_nprobe = 100000")
    return {int(id): {name: values[id] for name, values in columns.items()} for id in ids}


def cached(server):
    return metrics(server)["hearth_statements_total", "cached", "ok"]


def nearest(table, vector, keeps=lambda row: True):
    rows = [row for row in table.values() if keeps(row)]
    distances = np.linalg.norm(np.array([row["v"] for row in rows]).reshape(-1, 8).astype(float) - vector, axis=1)
    return [(rows[at]["id"],) for at in np.argsort(distances)[:5]]


FILTERS = {
    "tenant = {0}": lambda row, a, b: row["tenant"] == a,
    "tag = 't{1}'": lambda row, a, b: row["tag"] == f"t{b}",
    "n <= 3 AND (tag = 't{1}' AND t.tenant = {0})": lambda row, a, b: (
        row["n"] <= 3 and row["tag"] == f"t{b}" and row["tenant"] == a
    ),
    # These cannot take other literals.
    "n = {0}": lambda row, a, b: row["n"] == a,
    "n = {1} AND n < 2": lambda row, a, b: row["n"] == b < 2,
    "n = {1} AND n = 1": lambda row, a, b: row["n"] == b == 1,
    "NOT (n = {1})": lambda row, a, b: row["n"] != b,
    "n = '{1}'": lambda row, a, b: row["n"] == b,
    "n + 1 = {1}": lambda row, a, b: row["n"] + 1 == b,
}


def test_other_literals_and_changed_rows_give_the_right_answers(server, sql, table):
    rng, before = random.Random(1), cached(server)
    for _ in range(4):
        for condition, keeps in FILTERS.items():
            for a, b in [(1, 1), (700, 2), (1, 1), (5000, 0), (rng.randrange(1000), 3)]:
                vector = POINTS[rng.randrange(ROWS)]
                text = f"SELECT id FROM t WHERE {condition.format(a, b)} ORDER BY vector_distance(v, {literal(vector)})"
                assert sql(f"{text} LIMIT 5") == nearest(table, vector, lambda row: keeps(row, a, b)), text  # noqa: B023
        gone, moved = rng.sample([id for id in table if id % 1000 in (1, 700)], 2)
        sql(f"DELETE FROM t WHERE id = {gone}")
        sql(f"UPDATE t SET tag = 't1', n = 1 WHERE id = {moved}")
        del table[gone]
        table[moved] |= {"tag": "t1", "n": 1}
    assert cached(server) - before >= 3 * 19


def test_a_new_tenant_needs_no_planning(server, sql, table):
    before = cached(server)
    for tenant in range(490, 510):
        text = (
            f"SELECT id FROM t PARTITION (low) WHERE tenant = {tenant} ORDER BY vector_distance(v, {[0] * 8}) LIMIT 5"
        )
        assert sql(text) == nearest(table, 0, lambda row: row["tenant"] == tenant < 500)  # noqa: B023
    assert cached(server) - before == 19


def test_a_subquery_gives_its_current_row_or_the_planners_verdict(server, connection, sql, table, user, database):
    def similar(name):
        distance = f"vector_distance(v, (SELECT v FROM people WHERE name = '{name}'))"
        return f"SELECT id, {distance} FROM t WHERE tag = 't1' ORDER BY {distance} LIMIT 5"

    def check(name, vector):
        assert [row[:1] for row in sql(similar(name))] == nearest(table, vector, lambda row: row["tag"] == "t1")

    sql("CREATE TABLE people (name VARCHAR(8), v VECTOR(8)) DUPLICATE KEY(name) DISTRIBUTED BY HASH(name) BUCKETS 3")
    sql(f"INSERT INTO people VALUES ('ann', {literal(POINTS[5])}), ('bob', {literal(POINTS[6])}), ('nil', NULL)")
    before = cached(server)
    check("ann", POINTS[5])
    check("bob", POINTS[6])
    sql(f"UPDATE people SET v = {literal(POINTS[9])} WHERE name = 'bob'")
    check("bob", POINTS[9])
    assert cached(server) - before == 2
    with connection.cursor() as cursor:
        cursor.execute(similar("bob"))
        assert "'bob'" in cursor.description[1][0]

    for name in ["nil", "nobody"]:
        assert [distance for _, distance in sql(similar(name))] == [None] * 5
    sql(f"INSERT INTO people VALUES ('bob', {literal(POINTS[7])})")
    assert error_of(connection, similar("bob")) == 1242

    sql(f"GRANT SELECT ON {database}.t TO {user.name}")
    with user.connect(database=database) as theirs:
        assert error_of(theirs, similar("ann")) == 1142
        sql(f"GRANT SELECT ON {database}.people TO {user.name}")
        assert len(query(theirs, similar("ann"))) == 5


def test_a_filter_that_fails_only_on_a_deleted_row_does_not_fail(sql, table):
    sql("DELETE FROM t WHERE id = 19999")
    text = f"SELECT id FROM t WHERE id + {2**63 - 19_999} > 0 ORDER BY vector_distance(v, {[0] * 8}) LIMIT 5"
    assert sql(text) == sql(text) == nearest(table, 0, lambda row: row["id"] != 19_999)
