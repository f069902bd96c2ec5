"""Accounts, their passwords, and their life through restarts and backups."""

from concurrent.futures import ThreadPoolExecutor

import mysql.connector
import pymysql
import pytest
from loading import basic, request
from server import Server, User, error_of, query


def logins(user):
    """Each protocol's, which raises if it is refused."""

    def by_mysql(plugin):
        mysql.connector.connect(**user.login(), auth_plugin=plugin, use_pure=True).close()

    def by_http():
        headers = {"Authorization": basic(user.name, user.password)}
        status, reply = request(user, "GET", "/api/_load_error_log", headers=headers)
        assert status == 404, reply

    return [
        lambda: by_mysql("mysql_native_password"),
        lambda: by_mysql("caching_sha2_password"),
        lambda: user.flight().close(),
        lambda: user.redis(retry=None).ping(),
        by_http,
    ]


def test_every_protocol_takes_the_password_and_no_other(server, user):
    for right, wrong, empty in zip(
        *(logins(User(server, user.name, it)) for it in [user.password, "x", ""]), strict=True
    ):
        for login in [wrong, empty]:
            with pytest.raises(Exception, match="Access denied|invalid username-password|Authentication required"):
                login()
        right()


def test_a_user_changes_its_own_password(server, user):
    with user.connect() as connection:
        assert query(connection, "SELECT current_user()") == [(f"{user.name}@%",)]
        for statement in ["SET PASSWORD = PASSWORD('{}')", "ALTER USER USER() IDENTIFIED BY '{}'"]:
            old, user.password = user.password, statement[:3]
            query(connection, statement.format(user.password))
            user.connect().close()
            with pytest.raises(pymysql.MySQLError, match="1045"):
                User(server, user.name, old).connect()


def test_locking_or_dropping_a_user_stops_its_sessions(sql, user):
    with user.connect() as connection:
        sql(f"ALTER USER {user.name} ACCOUNT LOCK")
        assert error_of(connection, "SELECT 1") == 1045
        with pytest.raises(pymysql.MySQLError, match="1045"):
            user.connect()
        sql(f"ALTER USER {user.name} ACCOUNT UNLOCK")
        assert error_of(connection, "SELECT 1") is None
        sql(f"DROP USER {user.name}")
        sql(f"CREATE USER {user.name} IDENTIFIED BY %s", user.password)
        assert error_of(connection, "SELECT 1") == 1045


def test_a_reset_connection_keeps_its_user(user):
    with mysql.connector.connect(**user.login(), use_pure=True) as connection:
        connection.cmd_reset_connection()
        assert query(connection, "SHOW DATABASES") == [("information_schema",)]


def test_guesses_take_turns_and_hold_up_no_other_user(server, sql, user):
    def guess(number):
        with pytest.raises(pymysql.MySQLError) as raised:
            User(server, f"{user.name}_guessed", f"guess {number}").connect(ssl_disabled=True)
        user.connect(ssl_disabled=True).close()
        return raised.value.args[0]

    with ThreadPoolExecutor(64) as threads:
        assert set(threads.map(guess, range(64))) == {1045, 3955}


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("CREATE USER root", 1396),
        ("CREATE USER 'a'@'10.0.0.1'", 1235),
        ("CREATE USER a@localhost", 1235),
        ("CREATE USER 'a:b'", 1105),
        ("CREATE USER a IDENTIFIED BY hunter2", 1064),
        ("CREATE USER a IDENTIFIED BY 'x' hunter2", 1064),
        ("CREATE USER a IDENTIFIED BY 'hunter2' REQUIRE SSL", 1235),
        ("CREATE USER IF NOT EXISTS a DEFAULT ROLE missing", 1396),
        ("CREATE USER a, root", 1396),
        ("DROP USER root", 1105),
        ("DROP USER missing", 1396),
        ("ALTER USER root ACCOUNT LOCK", 1105),
        ("REVOKE ADMIN ON *.* FROM root", 1105),
        ("GRANT SELECT ON *.* TO missing", 1396),
        ("GRANT ADMIN ON d.* TO missing", 1144),
        ("GRANT SELECT ON STATE '' TO missing", 1144),
        ("GRANT TRIGGER ON *.* TO missing", 1235),
        ("GRANT SELECT (a) ON t TO missing", 1235),
        ("GRANT SELECT ON *.t TO missing", 1064),
        ("GRANT SELECT ON t TO missing WITH GRANT OPTION", 1235),
        ("GRANT root TO missing", 1105),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_quotes_no_password(sql, statement, code):
    with pytest.raises(pymysql.MySQLError) as raised:
        sql(statement)
    assert raised.value.args[0] == code and "hunter2" not in raised.value.args[1]
    assert sql("SHOW USERS LIKE 'a'") == []


def test_accounts_survive_a_restart_and_a_global_backup(tmp_path):
    def accounts(connection):
        return [query(connection, f"SHOW {what}") for what in ["USERS", "ROLES", "GRANTS FOR ada"]]

    for name in ["old", "new", "shelf"]:
        (tmp_path / name).mkdir()
    resource = f"CREATE RESOURCE r PROPERTIES('type'='local', 'path'='{tmp_path / 'shelf'}')"
    with Server(tmp_path / "old") as old:
        with old.connect() as root:
            for statement in [
                "CREATE ROLE reader, writer",
                "CREATE USER ada@'%' IDENTIFIED BY 'hunter2' DEFAULT ROLE reader, writer",
                "GRANT SELECT ON default.* TO reader",
                "GRANT READ ON STATE 'a:' TO ada",
                "CREATE TABLE t AS SELECT 7 AS n",
                resource,
                "BACKUP GLOBAL SNAPSHOT s TO r",
            ]:
                query(root, statement)
            expected = accounts(root)
        old.restart(kill=True)
        assert accounts(old.connect()) == expected
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    with Server(tmp_path / "new") as new, new.connect() as root:
        for statement in [resource, "CREATE ROLE writer", "GRANT ADMIN ON *.* TO writer"]:
            query(root, statement)
        query(root, "RESTORE GLOBAL SNAPSHOT s FROM r")
        assert "'writer' stays as it is" in query(root, "SHOW WARNINGS")[0][2]
        assert query(root, "SHOW GRANTS FOR ada") == [row for row in expected[2] if "writer" not in row[0]]
        assert query(User(new, "ada", "hunter2").connect(), "SELECT n FROM t") == [(7,)]
