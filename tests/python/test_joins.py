"""Random joins against SQLite, on tables large enough to be put in order and to take each other's keys."""

import functools
import os
import random
import re
import sqlite3
from collections import Counter

import pytest
from loading import stream_load
from server import query
from tiering import analyze
from vectors import plan

SIZES = {"facts": 40_000, "others": 18_000, "items": 900, "kinds": 30}
COLUMNS = "id BIGINT, near INT, far BIGINT, name VARCHAR(16), n INT"
KEYS = ["near", "near", "far", "name"]


def make(rng, table):
    """Keys repeat a few times, and some are NULL or have no partner."""

    def key():
        return None if rng.random() < 0.03 else rng.randrange(-20, 20_000 if SIZES[table] > 1000 else 1500)

    rows = ((id, key(), key(), key(), rng.randrange(100)) for id in range(SIZES[table]))
    return [
        (id, near, far and far * 10**12, name if name is None else f"k{name}", n) for id, near, far, name, n in rows
    ]


@pytest.fixture(scope="module")
def model():
    rng, model = random.Random(1), sqlite3.connect(":memory:")
    for table in SIZES:
        model.execute(f"CREATE TABLE {table} ({COLUMNS})")
        model.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", make(rng, table))
        for column in {"id", *KEYS}:
            model.execute(f"CREATE INDEX {table}_{column} ON {table} ({column})")
    return model


def fill(frontend, sql, model):
    sql("CREATE DATABASE joins")
    sql("USE joins")
    for table in SIZES:
        sql(f"CREATE TABLE {table} ({COLUMNS}) UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 2")
        rows = model.execute(f"SELECT * FROM {table}")
        text = "\n".join("\t".join(r"\N" if it is None else str(it) for it in row) for row in rows)
        assert stream_load(frontend, "joins", text.encode(), table)["Status"] == "Success"
        sql(f"ADMIN COMPACT TABLE {table}")
    # Rows that no longer count, and a tail.
    sql("UPDATE facts SET near = -5 WHERE id % 501 = 0")
    model.execute("UPDATE facts SET near = -5 WHERE id % 501 = 0")


@pytest.fixture(scope="module", params=["server", "cluster"])
def sql(request, model):
    frontend = request.getfixturevalue(request.param)
    with frontend.connect() as connection:
        sql = functools.partial(query, connection)
        sql.is_standalone = request.param == "server"
        fill(frontend, sql, model)
        yield sql
        sql("DROP DATABASE joins")


def source(rng):
    table = rng.choice([*SIZES, "facts", "others"])
    grouped = "SELECT min(id) AS id, near, max(far) AS far, min(name) AS name, count(*) AS n"
    return rng.choice(
        [table] * 4
        + [
            f"(SELECT * FROM {table} WHERE n < {rng.choice([1, 10, 60])})",
            f"({grouped} FROM {table} GROUP BY near)",
            f"(SELECT * FROM {table} ORDER BY id LIMIT 700)",
            f"(SELECT id, near + 1 AS near, far, name, n FROM {table})",
        ]
    )


def equality(rng, left, right):
    key = rng.choice(KEYS)
    other = "id" if key == "near" and rng.random() < 0.3 else key
    extra = rng.choice([""] * 4 + [f" AND {left}.n < {right}.n", f" AND {left}.n % 3 = {right}.n % 3"])
    return f"{left}.{key} = {right}.{other}{extra}"


def statement(rng):
    names, text = ["t0"], f"{source(rng)} t0"
    for number in range(1, rng.randrange(2, 6)):
        kind = rng.choice(["JOIN"] * 4 + ["LEFT JOIN"])
        text += f" {kind} {source(rng)} t{number} ON {equality(rng, rng.choice(names), f't{number}')}"
        names.append(f"t{number}")
    subquery = f"FROM {rng.choice(list(SIZES))} s WHERE s.n < {rng.choice([3, 50])}"
    conditions = [
        f"{rng.choice(names)}.n < {rng.choice([2, 30])}",
        f"{rng.choice(names)}.n + {rng.choice(names)}.n > 60",
        f"{rng.choice(['', 'NOT'])} EXISTS (SELECT * {subquery} AND {equality(rng, rng.choice(names), 's')})",
        f"{rng.choice(names)}.near {rng.choice(['', 'NOT'])} IN (SELECT {rng.choice(['id', 'near'])} {subquery})",
    ]
    where = " AND ".join(rng.sample(conditions, rng.randrange(3))) or "TRUE"
    sums = ", ".join(f"sum({name}.id)" for name in names)
    return f"SELECT {rng.choice(names)}.n % 5, count(*), {sums} FROM {text} WHERE {where} GROUP BY 1"


def test_random_joins_agree_with_sqlite(sql, model):
    rng, with_rows = random.Random(int(os.environ.get("MODEL_SEED", 0))), 0
    statements = [statement(rng) for _ in range(80 if sql.is_standalone else 15)]
    for text in statements:
        expected = Counter(model.execute(text))
        assert Counter(sql(text)) == expected, text
        with_rows += bool(expected)
    assert with_rows > len(statements) / 2


def test_an_outer_join_keeps_the_rows_that_its_keys_would_drop(sql, model):
    for kind in ["LEFT", "RIGHT"]:
        text = f"SELECT count(*), count(k.id), count(f.id) FROM kinds k {kind} JOIN facts f ON k.near = f.near"
        assert sql(text) == list(model.execute(text))
    text = "SELECT count(*) FROM kinds k JOIN facts f ON k.near {} f.near"
    assert sql(text.format("<=>")) == list(model.execute(text.format("IS")))


@pytest.mark.parametrize("sql", ["server"], indirect=True)
def test_the_smallest_input_is_hashed_and_its_keys_thin_the_scans(sql):
    text = "SELECT count(*) FROM facts f, others o, items i WHERE f.near = o.near AND o.id = i.id AND i.n = 3"
    assert re.findall(r"table=joins\.(\w+)", plan(sql, text))[0] == "items"
    assert re.findall(r"join_keys=\[(\w+)", plan(sql, text)) == ["id", "near"]
    assert analyze(sql, text)["output_rows"] < 2000


@pytest.mark.parametrize("sql", ["server"], indirect=True)
def test_a_computed_key_is_not_joined_on_alone(sql):
    tables = "others a JOIN facts b ON a.near = b.id AND a.n % 3 = b.n % 3 JOIN facts c ON b.name = c.name"
    text = f"SELECT count(*) FROM {tables} AND b.n % 3 = c.n % 3 WHERE c.n < 60"
    assert [len(keys.split("), (")) for keys in re.findall(r" on=\[(.*?)\]", plan(sql, text))] == [2, 2]
