"""The recall target, on queries that the index has not seen."""

import functools
import itertools
import json
import re

import numpy as np
import pytest
from server import query, wait_until
from tiering import analyze, refused
from vectors import INDEXED, embedded, fill, literal, nearest, plan, recall

ROWS, QUERIES, DIM = 70_000, 400, 32
VECTORS, CLUSTERS = embedded(ROWS + QUERIES, DIM)
BASE, ASKED, CLUSTER = VECTORS[:ROWS], VECTORS[ROWS:], CLUSTERS[:ROWS]
TENANT = np.minimum(np.random.default_rng(2).zipf(1.3, ROWS), 10_000)
SEARCH = f"SELECT id FROM {{}} ORDER BY vector_distance(v, {literal(ASKED[0])}) LIMIT {{}}"


@pytest.fixture(scope="module")
def tables(server):
    with server.connect() as connection:
        sql = functools.partial(query, connection)
        sql("CREATE DATABASE recall")
        sql("USE recall")
        columns = f"id BIGINT, cluster INT, tenant INT, v VECTOR({DIM})"
        sql(f"CREATE TABLE t ({columns}) DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1 PROPERTIES({INDEXED})")
        sql(f"CREATE TABLE q (id INT, v VECTOR({DIM}))")
        fill(server, "recall", "t", id=np.arange(ROWS), cluster=CLUSTER, tenant=TENANT, v=BASE)
        fill(server, "recall", "q", id=np.arange(QUERIES), v=ASKED)
        sql("ADMIN COMPACT TABLE t")
        sql("BUILD VECTOR INDEX ON t")
        yield
        sql("DROP DATABASE recall")


@pytest.fixture
def sql(server, tables):
    with server.connect(database="recall") as connection:
        yield functools.partial(query, connection)


def measure(sql, k, condition="TRUE", rows=None, table="t", base=BASE):
    inner = f"SELECT id FROM {table} t WHERE {condition} ORDER BY vector_distance(t.v, q.v) LIMIT {k}"
    return recall(sql(f"SELECT q.id, n.id FROM q, LATERAL ({inner}) n"), nearest(base, ASKED, k, rows))


def width(sql, k, table="t"):
    return int(
        re.search(r"nprobe=(\d+) of \d+ \(recall target [\d.]+, calibrated", plan(sql, SEARCH.format(table, k)))[1]
    )


@pytest.mark.parametrize("target", [0.8, 0.95, 0.99])
def test_the_target_is_met_without_waste(sql, target):
    sql(f"SET vector_recall_target = {target}")
    assert measure(sql, 10) >= target - 0.01
    assert measure(sql, 40) >= target - 0.01
    chosen = width(sql, 40)
    assert chosen <= analyze(sql, SEARCH.format("t", 40))["lists_probed"] <= 2 * chosen
    sql(f"SET ivf_nprobe = {int(chosen / 1.5)}")
    assert measure(sql, 40) < target


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("id % 2 = 0", np.arange(ROWS) % 2 == 0),
        ("id % 20 = 0", np.arange(ROWS) % 20 == 0),
        ("id % 1000 = 0", np.arange(ROWS) % 1000 == 0),
        ("cluster < 10", CLUSTER < 10),
        ("cluster = 3", CLUSTER == 3),
        *((f"tenant = {tenant}", TENANT == tenant) for tenant in (1, 4, 20, 90)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_target_is_met_under_filters(sql, condition, rows):
    assert measure(sql, 10, condition, rows) >= 0.94


def test_a_small_tenant_costs_what_its_rows_do(sql):
    for tenant in (90, 300):
        search = SEARCH.format(f"t WHERE tenant = {tenant}", 10)
        counters = analyze(sql, search)
        assert counters["pages_read"] == counters["lists_probed"] == 0
        assert max(counters["rows_scanned"], counters["rows_rescored"]) <= (TENANT == tenant).sum()
        # A filter that comes again gets its rows' vectors, so only those that are returned are read.
        wait_until(lambda search=search: analyze(sql, search).get("hot_requests", 0) <= 10)
        assert analyze(sql, search)["rows_rescored"] == (TENANT == tenant).sum()
        assert [row for (row,) in sql(search)] == nearest(BASE, ASKED[:1], 10, TENANT == tenant)[0].tolist()
    found = sql(SEARCH.format("t WHERE tenant IN (90, 300, -1) AND id % 2 = 1", 1000))
    rows = np.isin(TENANT, (90, 300)) & (np.arange(ROWS) % 2 == 1)
    assert [row for (row,) in found] == nearest(BASE, ASKED[:1], 1000, rows)[0].tolist()


def test_a_new_tenant_is_exact_and_has_few_of_its_vectors_read(sql):
    sql("WARM UP TABLE t")
    for tenant in range(50, 60):
        counters = analyze(sql, SEARCH.format(f"t WHERE tenant = {tenant}", 10))
        assert counters["pages_read"] == counters["lists_probed"] == 0
        assert 10 <= counters["rows_rescored"] <= 30 and counters["rows_scanned"] <= (TENANT == tenant).sum()
    for tenant, k in zip(range(60, 80), itertools.cycle([1, 10, 30, 200])):
        found = sql(SEARCH.format(f"t WHERE tenant = {tenant}", k))
        assert [row for (row,) in found] == nearest(BASE, ASKED[:1], k, TENANT == tenant)[0].tolist()


@pytest.mark.parametrize("metric", ["l2", "cosine", "inner_product"])
def test_new_filters_agree_with_a_scan_among_nulls_and_deleted_rows(server, sql, metric):
    layout = "UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 2"
    properties = f'{INDEXED}, "vector_index_params" = "nlist=40,metric={metric}"'
    sql(f"CREATE TABLE {metric}_t (id BIGINT, g INT, v VECTOR({DIM})) {layout} PROPERTIES({properties})")
    sql(f"INSERT INTO {metric}_t SELECT id, id % 9, CASE WHEN id % 13 > 0 THEN v END FROM t")
    sql(f"BUILD VECTOR INDEX ON {metric}_t")
    sql(f"WARM UP TABLE {metric}_t")
    sql(f"DELETE FROM {metric}_t WHERE id % 17 = 0")
    distance, rests = f"vector_distance(v, {literal(ASKED[1])})", itertools.count()
    for shape in [
        f"SELECT id, {distance} d FROM {{}} ORDER BY d LIMIT 7",
        f"SELECT g FROM {{}} GROUP BY g ORDER BY min({distance}) LIMIT 3",
    ]:
        analyzed, asked = (shape.format(f"{metric}_t WHERE id % 601 = {next(rests)}") for _ in range(2))
        counters = analyze(sql, analyzed)
        assert counters["lists_probed"] == 0 and counters["rows_rescored"] < counters["rows_scanned"]
        unlimited, _, k = asked.rpartition(" LIMIT ")
        assert "VectorSearch" not in plan(sql, unlimited)
        assert sql(asked) == sql(unlimited)[: int(k)]
    sql(f"DROP TABLE {metric}_t")


def test_the_width_follows_the_target_and_k(sql):
    widths = []
    for target, k in [(0.8, 10), (0.95, 10), (0.95, 100), (0.99, 100)]:
        sql(f"SET vector_recall_target = {target}")
        widths.append(width(sql, k))
    assert widths == sorted(set(widths))
    ((*_, lists, indexed, pending, imbalance, memory, curve),) = sql("SHOW VECTOR INDEX FROM t")
    assert (indexed, pending) == (ROWS, 0) and 1 <= float(imbalance) < 2 and 0 < memory < BASE.nbytes / 2
    assert json.loads(curve)["k=100"]["0.99"] == widths[-1]
    assert sql("SHOW VECTOR INDEX") == sql("SHOW VECTOR INDEX idx_v ON recall.t")
    sql("SET vector_recall_target = 1")
    assert f"nprobe={lists} of {lists} (recall target 1, exact)" in plan(sql, SEARCH.format("t", 10))
    assert measure(sql, 3) == 1
    for wrong in ("0", "1.01", "'high'"):
        refused(sql, f"SET vector_recall_target = {wrong}", "above 0 and at most 1")


def test_the_calibration_follows_the_data(server, sql):
    sql(f"CREATE TABLE changing (id INT, v VECTOR({DIM})) DISTRIBUTED BY HASH(id) BUCKETS 1 PROPERTIES({INDEXED})")
    # A row's own copies must not pass for its neighbours.
    fill(server, "recall", "changing", id=np.arange(12_000), v=np.tile(BASE[:4000], (3, 1)))
    sql("BUILD VECTOR INDEX ON changing")
    before = sql("SHOW VECTOR INDEX FROM changing")[0][-1]
    assert json.loads(before)["k=1"]["0.95"] > 2
    scattered = np.random.default_rng(3).normal(scale=BASE.std(), size=(9000, DIM)).astype(np.float32)
    fill(server, "recall", "changing", id=np.arange(9000), v=scattered)
    needed = lambda curve: json.loads(curve)["k=10"]["0.95"]  # noqa: E731
    wait_until(lambda: needed(sql("SHOW VECTOR INDEX FROM changing")[0][-1]) > 1.5 * needed(before))
    sql("DROP TABLE changing")
