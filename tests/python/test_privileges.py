"""Every way to a table, tried by a user who lacks just one privilege, and then by one who has it."""

import json
import subprocess

import adbc_driver_manager
import mysql.connector
import pyarrow as pa
import pytest
import wire as w
from loading import stream_load
from server import BINARY, ENVIRONMENT, PATIENCE_S, User, error_of, query
from web import as_user, fetch, metrics, post, schema

DATABASE_DENIED, TABLE_DENIED, PRIVILEGE_DENIED = 1044, 1142, 1227
ON_TABLES = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP"]
SEARCH = "SELECT id FROM t ORDER BY vector_distance(v, '[1, 0]') LIMIT 1"
LOOKUP = "SELECT n FROM t WHERE id = 1"


@pytest.fixture
def tables(sql):
    sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, v VECTOR(2)) PROPERTIES('vector_index_type'='IVF_FLAT')")
    sql("INSERT INTO t VALUES (1, 10, '[1, 0]'), (2, 20, '[0, 1]')")
    sql("CREATE VIEW w AS SELECT id, n FROM t")
    sql("CREATE TABLE own (id INT, n INT)")


@pytest.fixture
def theirs(user, database, sql, tables):
    """The user's connection. It has every privilege on `own`, and no other."""
    sql(f"GRANT ALL ON own TO {user.name}")
    with user.connect(database=database) as connection:
        yield connection


# In an order in which they can all run. Each has the privileges that it needs, as `PRIVILEGE table`.
STATEMENTS = {
    "SELECT * FROM t": "SELECT t",
    "SELECT * FROM w": "SELECT w, SELECT t",
    "SELECT * FROM t PARTITION (t)": "SELECT t",
    "SELECT (SELECT max(n) FROM t)": "SELECT t",
    "WITH own AS (SELECT * FROM t) SELECT * FROM own": "SELECT t",
    "SELECT id FROM own WHERE EXISTS (SELECT 1 FROM t) UNION SELECT 1": "SELECT t",
    "SELECT max(n) INTO @n FROM t": "SELECT t",
    "SET @n = (SELECT max(n) FROM t)": "SELECT t",
    "DO (SELECT max(n) FROM t)": "SELECT t",
    "EXPLAIN SELECT * FROM t": "SELECT t",
    "SHOW TABLES WHERE EXISTS (SELECT 1 FROM t)": "SELECT t",
    "WARM UP TABLE t": "SELECT t",
    "INSERT INTO own SELECT id, n FROM t": "SELECT t",
    "INSERT INTO own VALUES (1, (SELECT max(n) FROM t))": "SELECT t",
    "UPDATE own JOIN t ON own.id = t.id SET own.n = t.n": "SELECT t",
    "INSERT INTO t (id) VALUES (3)": "INSERT t",
    "REPLACE INTO t (id) VALUES (3)": "INSERT t, DELETE t",
    "INSERT INTO t (id) VALUES (3) ON DUPLICATE KEY UPDATE n = 1": "INSERT t, UPDATE t, SELECT t",
    "UPDATE t SET n = 0": "UPDATE t, SELECT t",
    "UPDATE own JOIN t ON own.id = t.id SET t.n = own.n": "UPDATE t, SELECT t",
    "DELETE FROM t WHERE id = 3": "DELETE t, SELECT t",
    "INSERT OVERWRITE TABLE t VALUES (1, 1, '[1, 0]')": "INSERT t, DELETE t",
    "BUILD VECTOR INDEX ON t": "ALTER t",
    "ALTER TABLE t ADD COLUMN u VECTOR(2)": "ALTER t",
    "CREATE INDEX i ON t (u) USING ANN PROPERTIES('index_type'='ivf', 'metric_type'='l2_distance')": "ALTER t",
    "DROP INDEX i ON t": "ALTER t",
    "CREATE TABLE a LIKE own": "CREATE a",
    "CREATE TABLE b AS SELECT id FROM t": "CREATE b, INSERT b, SELECT t",
    "CREATE TABLE p (n INT) PARTITION BY RANGE (n) (PARTITION x VALUES LESS THAN (1),"
    " PARTITION y VALUES LESS THAN (2))": "CREATE p",
    "ALTER TABLE p TRUNCATE PARTITION x": "ALTER p, DROP p",
    "ALTER TABLE p DROP PARTITION x": "ALTER p, DROP p",
    "CREATE VIEW x AS SELECT id FROM t": "CREATE x, SELECT t",
    "CREATE OR REPLACE VIEW x AS SELECT 1": "CREATE x, DROP x",
    "DROP VIEW x": "DROP x",
    "RENAME TABLE a TO c": "SELECT a, ALTER a, DROP a, CREATE c, INSERT c",
    "ALTER TABLE c RENAME TO d": "SELECT c, ALTER c, DROP c, CREATE d, INSERT d",
    "TRUNCATE t": "DROP t",
    "DROP TABLE b, d": "DROP b, DROP d",
}


def test_each_statement_needs_exactly_its_privileges(sql, user, theirs):
    for statement, needs in STATEMENTS.items():
        needs = [need.replace(" ", " ON ") for need in needs.split(", ")]
        tables = {need.split()[-1] for need in needs}
        for table in tables:
            sql(f"GRANT ALL ON {table} TO {user.name}")
        for need in needs:
            sql(f"REVOKE {need} FROM {user.name}")
            assert error_of(theirs, statement) == TABLE_DENIED, (statement, need)
            sql(f"GRANT {need} TO {user.name}")
        for table in tables:
            others = [privilege for privilege in ON_TABLES if f"{privilege} ON {table}" not in needs]
            sql(f"REVOKE {', '.join(others)} ON {table} FROM {user.name}")
        query(theirs, statement)
        for table in tables:
            sql(f"REVOKE ALL ON {table} FROM {user.name}")


ADMINISTRATION = """
CREATE USER other; CREATE ROLE other; DROP USER root; DROP ROLE other; ALTER USER root IDENTIFIED BY 'x'
SET PASSWORD FOR root = 'x'; ALTER USER CURRENT_USER ACCOUNT UNLOCK; GRANT SELECT ON *.* TO other; GRANT a TO other
REVOKE SELECT ON *.* FROM other; REVOKE ALL FROM other; SHOW GRANTS FOR root; SHOW USERS; SHOW ROLES LIKE '%'
SET GLOBAL ivf_nprobe = 1; SET @a = 1, @@global.autocommit = 0; SHOW FRONTENDS; SHOW BACKENDS; SHOW TABLETS FROM t
ALTER SYSTEM DROP BACKEND 1; ADMIN REPAIR TABLE t; ADMIN CHECK CATALOG; ADMIN COMPACT TABLE t; ADMIN PURGE TABLE t
CREATE RESOURCE r PROPERTIES('type'='local'); ALTER STORAGE POLICY p PROPERTIES(); DROP RESOURCE r; SHOW RESOURCES
SHOW STORAGE POLICY; SHOW STORAGE POLICY USING; SHOW SNAPSHOT ON r; BACKUP GLOBAL SNAPSHOT s TO r
RESTORE SNAPSHOT s FROM r; DROP SNAPSHOT s ON r
"""


def test_all_privileges_on_every_table_give_no_administration(sql, user, theirs):
    sql(f"GRANT ALL PRIVILEGES ON *.* TO {user.name}")
    sql(f"GRANT FILE ON *.* TO {user.name}")
    for statement in ADMINISTRATION.strip().replace("\n", "; ").split("; "):
        assert error_of(theirs, statement) == PRIVILEGE_DENIED, statement
    sql(f"GRANT ADMIN ON *.* TO {user.name}")
    assert user.name in [row[0] for row in query(theirs, "SHOW USERS")]


def test_files_need_their_own_privilege(server, database, sql, user, theirs):
    sql(f"GRANT ALL ON *.* TO {user.name}")
    write, read = (
        f"SELECT n FROM t INTO OUTFILE '{database}.parquet'",
        f"SELECT sum(n) FROM local('{database}.parquet')",
    )
    endpoint = f"'s3.endpoint'='http://{server.host}:{server.http_port}', 's3.access_key'='a', 's3.secret_key'='b'"
    sql(f"SELECT 1 AS n INTO OUTFILE '{database}-root.parquet'")
    sql(f"CREATE VIEW filed AS SELECT * FROM local('{database}-root.parquet')")
    for statement in [write, read, f"SELECT * FROM s3('s3://b/k.csv', {endpoint})", "SELECT * FROM filed"]:
        assert error_of(theirs, statement) == PRIVILEGE_DENIED, statement
    sql(f"GRANT FILE ON *.* TO {user.name}")
    query(theirs, write)
    assert query(theirs, read) == [(30,)]


def test_databases_are_made_used_and_dropped_by_their_grants(sql, database, user, theirs):
    name = f"{database}_other"
    for statement in ["CREATE DATABASE", "USE", "SHOW TABLES FROM", "SHOW CREATE DATABASE", "DROP DATABASE IF EXISTS"]:
        assert error_of(theirs, f"{statement} {name}") == DATABASE_DENIED, statement
    assert error_of(theirs, f"DROP DATABASE {database}") == DATABASE_DENIED
    with pytest.raises(Exception, match=str(DATABASE_DENIED)):
        user.connect(database=name)
    sql(f"GRANT CREATE, DROP ON {name}.* TO {user.name}")
    for statement in [f"CREATE DATABASE {name}", f"USE {name}", "CREATE TABLE t (n INT)", f"DROP DATABASE {name}"]:
        query(theirs, statement)


@pytest.mark.parametrize(("statement", "rows"), [(SEARCH, [(1,)]), (LOOKUP, [(10,)])])
def test_a_cached_plan_is_checked_on_every_run(sql, user, theirs, statement, rows):
    assert sql(statement) == sql(statement) == rows
    assert error_of(theirs, statement) == TABLE_DENIED
    sql(f"GRANT SELECT ON t TO {user.name}")
    assert query(theirs, statement) == query(theirs, statement) == rows
    sql(f"REVOKE SELECT ON t FROM {user.name}")
    assert error_of(theirs, statement) == TABLE_DENIED


def test_a_revoke_reaches_open_transactions_and_prepared_statements(sql, database, user, theirs):
    sql(f"GRANT SELECT ON t TO {user.name}")
    with mysql.connector.connect(**user.login(), database=database, use_pure=True) as connection:
        cursor, statement = connection.cursor(prepared=True), "SELECT n FROM t WHERE id = ?"
        cursor.execute(statement, [1])
        assert cursor.fetchall() == [(10,)]
        query(theirs, "BEGIN")
        assert query(theirs, LOOKUP) == [(10,)]
        sql(f"REVOKE SELECT ON t FROM {user.name}")
        assert error_of(theirs, LOOKUP) == TABLE_DENIED
        with pytest.raises(mysql.connector.Error, match=str(TABLE_DENIED)):
            cursor.execute(statement, [1])


def test_metadata_shows_only_what_the_user_has_a_privilege_on(server, sql, database, user, theirs):
    assert query(theirs, "SHOW DATABASES") == [("information_schema",), (database,)]
    assert query(theirs, "SHOW TABLES") == [("own",)]
    assert [row[0] for row in query(theirs, "SHOW TABLE STATUS")] == ["own"]
    for table in ["tables", "columns", "partitions", "statistics", "views", "key_column_usage"]:
        names = f"SELECT DISTINCT table_name FROM information_schema.{table} WHERE table_schema = '{database}'"
        assert set(query(theirs, names)) <= {("own",)} and set(sql(names)) - {("own",)}, table
    # A table that is hidden cannot be told from one that is not there.
    for name in ["t", "w", "missing"]:
        for statement in ["DESCRIBE", "SHOW CREATE TABLE", "SHOW PARTITIONS FROM", "SHOW INDEX FROM", "SELECT * FROM"]:
            assert error_of(theirs, f"{statement} {name}") == TABLE_DENIED, (statement, name)
        assert error_of(theirs, f"UPDATE {name} SET nothing = 1") == TABLE_DENIED
    sql(f"GRANT CREATE ON copy TO {user.name}")
    assert error_of(theirs, "CREATE TABLE copy LIKE t") == TABLE_DENIED
    with user.flight() as flight:
        [catalog] = flight.adbc_get_objects(depth="tables").read_all().to_pylist()
    schemas = {it["db_schema_name"]: it["db_schema_tables"] for it in catalog["catalog_db_schemas"]}
    assert list(schemas) == [database] and [table["table_name"] for table in schemas[database]] == ["own"]
    for command in [w.FIELD_LIST + b"t\0", w.PREPARE + b"SELECT * FROM t", w.PREPARE + b"INSERT INTO t VALUES (?)"]:
        theirs._execute_command(command[0], command[1:])
        with pytest.raises(Exception, match=str(TABLE_DENIED)):
            theirs._read_packet()


def test_http_routes_show_only_what_the_user_may_read(server, sql, database, user, theirs):
    sql("""ALTER TABLE t SET ("readiness.columns" = "n")""")
    sql("""ALTER TABLE own SET ("readiness.check.peek" = "SELECT count(*) FROM t")""")
    login = as_user(user)
    assert [table["name"] for table in schema(user)["tables"]] == ["own"]
    assert any(database in key for key in metrics(server, as_user(server)))
    assert not any(database in key for key in metrics(user, login))
    for path in [
        "/rest/v1/system?path=/frontends",
        "/rest/v1/system?path=/backends",
        f"/api/{database}/t/_changes?after=0",
    ]:
        assert fetch(user.host, user.http_port, path, login)[0].status == 403, path
    [(name, consistency, problems)] = query(
        theirs, "SELECT table_name, consistency, problems FROM information_schema.table_readiness"
    )
    assert (name, consistency) == ("own", 0) and "denied" in problems
    assert set(query(theirs, "SELECT user FROM information_schema.processlist")) == {(user.name,)}

    def tool(name, **arguments):
        params = {"name": name, "arguments": {"database": database, **arguments}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        status, reply = post(user, "/mcp", call, Accept="application/json, text/event-stream", **login)
        assert status == 200, reply
        return json.dumps(reply["result"])

    assert "denied" in tool("query", sql="SELECT * FROM t") and "denied" not in tool("query", sql="SELECT * FROM own")
    assert '"isError": true' in tool("vector_search", table="t", vector=[1, 0])
    assert '"own"' in tool("describe_tables") and '"t"' not in tool("describe_tables")

    token = post(user, "/console/login", {"user": user.name, "password": user.password})[1]["token"]
    status, tables = post(user, "/console/tables", {}, Authorization=f"Bearer {token}")
    assert status == 200 and '"own"' in json.dumps(tables) and '"t"' not in json.dumps(tables)
    sql(f"DROP USER {user.name}")
    assert post(user, "/console/tables", {}, Authorization=f"Bearer {token}")[0] == 401


def test_loads_need_the_privileges_of_what_they_do(sql, database, user, tables, tmp_path):
    def is_refused(**headers):
        reply = stream_load(user, database, b"3,30", column_separator=",", columns="id,n", **headers)
        assert reply["Status"] == "Success" or "Access denied" in reply["Message"], reply
        return reply["Status"] == "Fail"

    for privilege, headers in [
        ("INSERT", {}),
        ("UPDATE", {"partial_columns": "true"}),
        ("DELETE", {"merge_type": "DELETE"}),
    ]:
        assert is_refused(**headers)
        sql(f"GRANT {privilege} ON t TO {user.name}")
        assert not is_refused(**headers)
    assert sql("SELECT id FROM t ORDER BY 1") == [(1,), (2,)]

    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    command = [BINARY, "load", "--port", str(user.http_port), "--user", user.name, "--create", f"{database}.made"]
    environment = ENVIRONMENT | {"HEARTH_PASSWORD": user.password}
    for missing in ["INSERT", "CREATE", None]:
        ended = subprocess.run(
            [*command, tmp_path / "rows.csv"], env=environment, capture_output=True, text=True, timeout=PATIENCE_S
        )
        if missing:
            assert f"this needs {missing} on table" in ended.stderr
            sql(f"GRANT {missing} ON made TO {user.name}")
    assert sql("SELECT * FROM made") == [(1, 2)]


def test_flight_has_the_same_checks(sql, database, user, tables):
    def assert_denied(call):
        with pytest.raises(adbc_driver_manager.Error, match="1142") as raised:
            call()
        assert raised.value.status_code == adbc_driver_manager.AdbcStatusCode.UNAUTHORIZED

    with user.flight() as flight, flight.cursor() as cursor:

        def ingest(mode):
            return cursor.adbc_ingest("own", pa.table({"id": [1], "n": [2]}), mode, db_schema_name=database)

        assert_denied(lambda: cursor.execute(f"SELECT * FROM {database}.t"))
        assert_denied(lambda: cursor.executemany(f"INSERT INTO {database}.own VALUES (?, ?)", [(1, 2), (3, 4)]))
        assert_denied(lambda: ingest("append"))
        sql(f"GRANT INSERT, CREATE ON own TO {user.name}")
        assert ingest("append") == 1
        assert_denied(lambda: ingest("replace"))
    assert sql("SELECT * FROM own") == [(1, 2)]


def test_roles_pass_on_their_grants(server, sql, database, user, theirs):
    role = f"role_of_{database}"
    sql(f"CREATE ROLE {role}")
    sql(f"GRANT SELECT_PRIV, LOAD_PRIV ON internal.{database}.* TO ROLE '{role}'")
    sql(f"GRANT '{role}' TO '{user.name}'@'%'")
    assert query(theirs, LOOKUP) == [(10,)]
    grants = [line for (line,) in query(theirs, "SHOW GRANTS")]
    assert grants == [
        f"GRANT {', '.join(ON_TABLES)} ON `{database}`.`own` TO `{user.name}`@`%`",
        f"GRANT `{role}` TO `{user.name}`@`%`",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON `{database}`.* TO `{role}`@`%`",
    ]
    # It would seem to have worked, and leave the privilege.
    assert error_of(server.connect(), f"REVOKE SELECT ON {database}.t FROM {user.name}") == 1141
    sql(f"REVOKE ALL PRIVILEGES, GRANT OPTION FROM {user.name}")
    assert query(theirs, "SHOW GRANTS") == [] and error_of(theirs, LOOKUP) == TABLE_DENIED
    for line in grants:
        sql(line)
    assert query(theirs, LOOKUP) == [(10,)]
    with pytest.raises(Exception, match="1045"):
        User(server, role, "").connect()
    sql(f"DROP ROLE {role}")
    sql(f"CREATE ROLE {role}")
    sql(f"GRANT SELECT ON *.* TO {role}")
    assert error_of(theirs, LOOKUP) == TABLE_DENIED
    sql(f"DROP ROLE {role}")
