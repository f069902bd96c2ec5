"""Metrics, the log, slow queries, Doris's list of nodes, and sessions across a cluster."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pymysql
import pytest
from loading import basic, request
from server import PATIENCE_S, ROOT, Server, query, wait_until
from web import ENDLESS, as_user, fetch, metrics, schema


@pytest.fixture
def own(tmp_path):
    with Server(tmp_path, password="secret") as server, server.connect() as connection:
        yield server, lambda sql: query(connection, sql)


def test_metrics_count_statements_and_name_tables_only_to_an_administrator(own):
    server, sql = own
    name = 'a"} 1\\n\\'
    sql(f'CREATE TABLE `{name}` (n INT) PROPERTIES("readiness.columns" = "n")')
    sql(f"INSERT INTO `{name}` VALUES (1), (NULL)")
    before = metrics(server)
    sql(f"INSERT INTO `{name}` VALUES (2), (3)")
    sql("SELECT 1")
    with pytest.raises(pymysql.MySQLError):
        sql("SELECT * FROM missing")
    after = metrics(server)
    grown = {key[1:]: after[key] - before[key] for key in after if key[0] == "hearth_statements_total"}
    assert {key for key, count in grown.items() if count} == {("write", "ok"), ("read", "ok"), ("read", "error")}
    assert sum(grown.values()) == 3
    buckets = [
        count for key, count in after.items() if key[:2] == ("hearth_statement_duration_seconds_bucket", "write")
    ]
    assert buckets == sorted(buckets) and buckets[-1] == after["hearth_statement_duration_seconds_count", "write"] == 3
    assert (after["hearth_ready",], after["hearth_sessions",], after["hearth_leader", "catalog"]) == (1, 1, 1)
    assert not any(name in key for key in after)

    named = metrics(server, as_user(server))
    assert named["hearth_table_rows", "default", name] == 4
    assert named["hearth_table_readiness_part", "default", name, "completeness"] == 0.75
    assert named["hearth_table_readiness", "default", name] == 0.925
    assert request(server, "GET", "/metrics", headers={"Authorization": basic("root", "wrong")})[0] == 401

    sql("CREATE TABLE v (e VECTOR(2), INDEX i (e) USING ANN)")
    panels = json.loads((ROOT / "docker/grafana/dashboards/hearth.json").read_text())["panels"]
    charted = " ".join(target["expr"] for panel in panels for target in panel.get("targets", []))
    used = set(re.findall(r"\b(?:hearth|process)_\w+", charted))
    assert len(used) > 10 and used <= {key[0] for key in metrics(server, as_user(server))}


def test_a_slow_statement_has_one_id_in_the_process_list_the_table_and_the_log(own):
    server, sql = own
    sql("SET GLOBAL long_query_time = 3600")
    sql("SELECT 'quick'")
    sql("SET GLOBAL long_query_time = 0.01")
    assert sql("SELECT @@long_query_time") == [("0.01",)]
    sql("SELECT sleep(0.02), 'two\nlines'")
    with server.connect() as victim, ThreadPoolExecutor() as threads:
        outcome = threads.submit(query, victim, ENDLESS)
        running = f"SELECT query_id FROM information_schema.processlist WHERE id = {victim.thread_id()} AND info > ''"
        wait_until(lambda: sql(running))
        [(query_id,)] = sql(running)
        sql("SELECT sleep(0.02)")
        sql(f"KILL QUERY {victim.thread_id()}")
        assert outcome.exception(PATIENCE_S).args[0] == 1317

    columns = "statement, query_id, error_code, user, db, row_count, duration_ms >= 10, start_time <= now(6)"
    slow = {row[0]: row[1:] for row in sql(f"SELECT {columns} FROM information_schema.slow_queries")}
    assert slow[ENDLESS][:2] == (query_id, 1317)
    assert slow["SELECT sleep(0.02), 'two\nlines'"][1:] == (None, "root", "default", 1, 1, 1)
    assert "SELECT 'quick'" not in slow
    lines = server.log.read_text().splitlines()
    [line] = [line for line in lines if f"query_id={query_id} " in line]
    assert "slow statement" in line and "error_code=1317" in line and f'sql="{ENDLESS}"' in line
    assert any(r"two\nlines" in line for line in lines)
    assert metrics(server)["hearth_statements_total", "read", "cancelled"] == 1


def test_slow_queries_are_bounded_and_keep_no_secret(own):
    server, sql = own
    for wrong in ["SET long_query_time = 1", "SET GLOBAL long_query_time = -1", "SET GLOBAL long_query_time = 'nan'"]:
        with pytest.raises(pymysql.MySQLError, match="long_query_time"):
            sql(wrong)
    sql("SET GLOBAL long_query_time = 0")
    for _ in range(1001):
        sql("COMMIT")
    sql(f"SELECT 's3.secret_key' = 'hunter2', '{'x' * 5000}'")
    kept = [text for (text,) in sql("SELECT statement FROM information_schema.slow_queries")]
    assert len(kept) == 1000 and 1000 < len(kept[-1]) < 1100 and "***" in kept[-1]
    assert "hunter2" not in kept[-1] + server.log.read_text()


def test_cached_lookups_are_counted_and_their_filters_sampled(own):
    server, sql = own
    sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    for _ in range(3):
        sql("SELECT id FROM t WHERE n > 0")
        sql("SELECT n FROM t WHERE id = 1")
    assert metrics(server)["hearth_statements_total", "cached", "ok"] == 2

    def lookups_lead():
        for _ in range(100):
            sql("SELECT n FROM t WHERE id = 1")
        return schema(server)["tables"][0]["most_filtered"] == ["id", "n"]

    wait_until(lookups_lead)


def test_doris_tools_can_list_the_nodes(guarded_server):
    def system(path, headers):
        return request(guarded_server, "GET", f"/rest/v1/system?path={path}", headers=headers)

    for path, first in [("frontends", "Name"), ("//backends", "BackendId"), ("%2Fbackends", "BackendId")]:
        status, reply = system(path, as_user(guarded_server))
        assert (status, reply["code"], reply["msg"], reply["data"]["column_names"][0]) == (200, 0, "success", first)
        [node] = reply["data"]["rows"]
        assert (node["Alive"], node["HttpPort"]) == ("true", str(guarded_server.http_port))
    assert system("backends", {})[0] == 401
    assert [system(path, as_user(guarded_server))[0] for path in ["dbs", "%", "%ff"]] == [400] * 3


def connect_to(cluster, number):
    return cluster.connect(host=f"{cluster.net}.1{number}")


def test_no_two_frontends_give_out_the_same_id(cluster):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect_to(cluster, number)) for number in (1, 2, 3) for _ in range(3)]
        listed = [row[0] for row in query(connections[0], "SHOW PROCESSLIST")]
        assert len(set(listed)) == len(listed) and {it.thread_id() for it in connections} <= set(listed)
        query(connections[0], f"KILL {connections[-1].thread_id()}")
        wait_until(lambda: len(query(connections[0], "SHOW PROCESSLIST")) == len(listed) - 1)


def test_sessions_are_listed_and_killed_from_another_frontend(cluster):
    with cluster.connect() as admin, ExitStack() as stack, ThreadPoolExecutor() as threads:
        victim = [stack.enter_context(connect_to(cluster, 1)) for _ in range(10)][-1]
        query(victim, "SET GLOBAL long_query_time = 0")
        outcome = threads.submit(query, victim, ENDLESS)
        try:
            wait_until(lambda: ENDLESS in [row[7] for row in query(admin, "SHOW PROCESSLIST")])
            [session] = [row[0] for row in query(admin, "SHOW PROCESSLIST") if row[7] == ENDLESS]
            assert session == victim.thread_id()
            query(admin, f"KILL QUERY {session}")
            assert outcome.exception(PATIENCE_S).args[0] == 1317
        finally:
            query(stack.enter_context(connect_to(cluster, 1)), f"KILL QUERY {victim.thread_id()}")
        slow = "SELECT frontend, error_code FROM information_schema.slow_queries WHERE statement = %s"
        assert query(admin, slow, ENDLESS) == [(1, 1317)]


def test_every_node_has_metrics_and_a_frozen_frontend_is_named(cluster):
    backend = metrics(cluster, host=f"{cluster.net}.21")
    assert backend["hearth_ready",] == 1 and backend["process_resident_memory_bytes",] > 1 << 20
    assert fetch(f"{cluster.net}.21", cluster.http_port, "/console/")[0].status == 404

    def nodes_up():
        return sum(up for key, up in metrics(cluster).items() if key[0] == "hearth_node_up")

    with cluster.connect() as connection:
        wait_until(lambda: [row[7] for row in query(connection, "SHOW FRONTENDS")] == ["FOLLOWER"] * 3)
        wait_until(lambda: nodes_up() == 6)
        [node] = [int(row[0]) for row in query(connection, "SHOW FRONTENDS") if row[1] == f"{cluster.net}.13"]
        frozen = int((cluster.folder / "frontend3.pid").read_text())
        os.kill(frozen, signal.SIGSTOP)
        try:
            wait_until(lambda: nodes_up() == 5)
            lost = "SELECT frontend FROM information_schema.processlist WHERE command = 'Unreachable'"
            assert (node,) in query(connection, lost)
        finally:
            os.kill(frozen, signal.SIGCONT)
