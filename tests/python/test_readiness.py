"""information_schema.table_readiness, and the properties that declare it."""

from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest
from server import PATIENCE_S, query, wait_until
from web import ENDLESS

TOTALS = "SELECT abs((SELECT sum(amount) FROM orders) / (SELECT sum(amount) FROM ledger) - 1) <= 0.001"


def readiness(sql):
    parts = "freshness, completeness, consistency, score, problems"
    [row] = sql(f"SELECT {parts} FROM information_schema.table_readiness WHERE table_schema = database()")
    return row


def declare(sql, key, value, table="t"):
    sql(f"ALTER TABLE {table} SET (%s = %s)", f"readiness.{key}", value)


def test_the_score_follows_the_rows(sql):
    sql("CREATE TABLE ledger (amount DOUBLE)")
    sql(f"""CREATE TABLE orders (id INT, at DATETIME, amount DOUBLE, note TEXT) UNIQUE KEY(id) PROPERTIES(
        "readiness.time_column" = "at", "readiness.max_lag" = "10d", "readiness.columns" = "note,AMOUNT",
        "readiness.critical_columns" = "amount", "readiness.check.totals" = "{TOTALS}",
        "readiness.check.positive" = "SELECT count(*) = 0 FROM orders WHERE amount < 0")""")
    assert readiness(sql) == (0, 1, 0.5, 0.45, "there is no event; check 'totals' does not hold")

    sql("INSERT INTO orders VALUES (1, now() - INTERVAL 40 DAY, 1000, NULL)")
    sql("INSERT INTO ledger VALUES (1000.5)")
    assert readiness(sql)[:4] == pytest.approx((0.25, 0.5, 1, 0.4 * 0.25 + 0.3 * 0.5 + 0.3), abs=1e-3)
    sql("INSERT INTO orders VALUES (1, now(), 1000, 'replaced')")
    assert readiness(sql) == (1, 1, 1, 1, "")
    sql("INSERT INTO ledger VALUES (1)")
    assert readiness(sql) == (1, 1, 0.5, 0.85, "check 'totals' does not hold")
    declare(sql, "check.totals", "", "orders")

    sql("INSERT INTO orders VALUES (2, now(), NULL, 'x')")
    sql("ALTER TABLE orders RENAME COLUMN amount TO price, DROP COLUMN at")
    assert readiness(sql)[:4] == (1, 0.75, 0, 0)
    assert "critical column 'price' is NULL in 1 of 2 rows; check 'positive' failed: " in readiness(sql)[4]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("time_column", "n", "DATETIME"),
        ("time_column", "at", "together"),
        ("max_lag", "soon", "15m"),
        ("columns", "n,missing", "missing"),
        ("colour", "red", "colour"),
        ('check.a"b', "SELECT 1", "letters"),
        ("check.a", "SELEC 1", "Syntax"),
        ("check.a", "DELETE FROM t", "SELECT"),
        ("check.a", "SELECT 1 INTO OUTFILE 'x.csv'", "SELECT"),
        ("check.a", "SELECT (SELECT count(*) FROM local('x.csv'))", "local"),
        ("check.a", f"SELECT '{'x' * 5000}'", "4096"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_declaration_is_refused(sql, key, value, cause):
    sql("CREATE TABLE t (n INT, at DATE)")
    with pytest.raises(pymysql.MySQLError, match=cause):
        declare(sql, key, value)
    assert sql("SELECT * FROM information_schema.table_readiness WHERE table_schema = database()") == []


def test_a_check_that_cannot_be_run_does_not_hold(sql):
    sql("CREATE TABLE t (n INT)")
    sql("CREATE VIEW mirror AS SELECT * FROM information_schema.table_readiness")
    sql("SET @secret = 1")
    for check, cause in [
        ("SELECT * FROM generate_series(1, 1000000000000)", "one row"),
        ("SELECT n FROM t", "one row"),
        ("SELECT 1, 1", "one column"),
        ("SELECT count(*) > 0 FROM mirror", "cannot read information_schema.table_readiness"),
        ("SELECT @secret", "does not hold"),
    ]:
        declare(sql, "check.a", check)
        assert readiness(sql)[:4] == (1, 1, 0, 0.7) and cause in readiness(sql)[4]
    with pytest.raises(pymysql.MySQLError, match="at most 16"):
        for number in range(16):
            declare(sql, f"check.n{number}", "SELECT 1")


def test_an_endless_check_ends(sql, server, database):
    sql("CREATE TABLE t (n INT)")
    declare(sql, "check.endless", ENDLESS)
    reading = "SELECT problems FROM information_schema.table_readiness WHERE table_schema = database()"
    with server.connect(database=database) as victim, ThreadPoolExecutor() as threads:
        outcome = threads.submit(query, victim, reading)
        wait_until(lambda: reading in [row[7] for row in sql("SHOW PROCESSLIST")])
        sql(f"KILL QUERY {victim.thread_id()}")
        assert outcome.exception(PATIENCE_S).args[0] == 1317
    assert "time ran out" in sql(reading)[0][0]


def test_show_create_table_declares_the_same_again(sql):
    sql("CREATE TABLE t (n INT)")
    declare(sql, "columns", "n")
    declare(sql, "check.a", """SELECT '"' = "'" """)
    [(_, statement)] = sql("SHOW CREATE TABLE t")
    sql("DROP TABLE t")
    sql(statement)
    assert sql("SHOW CREATE TABLE t")[0][1] == statement and readiness(sql)[2] == 0
