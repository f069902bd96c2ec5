"""The schema route, and MCP through the official client."""

import asyncio
import http.client
import json
import re

import httpx2
import pytest
from loading import request
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from server import PATIENCE_S, ROOT, query, wait_until
from web import ENDLESS, as_user, post, schema


@pytest.fixture
def docs(sql):
    sql("""CREATE TABLE docs (id BIGINT NOT NULL, day DATE NOT NULL, `sh``op` VARCHAR(8) COMMENT 'Where "it" sold',
        v VECTOR(2), INDEX near (v) USING ANN PROPERTIES("metric_type" = "cosine")) UNIQUE KEY(id, day) COMMENT 'Notes'
        PARTITION BY RANGE(day) (PARTITION p VALUES [('2024-01-01'), ('2025-01-01')))""")
    sql("INSERT INTO docs VALUES (1, '2024-01-01', 'a', [1, 0]), (2, '2024-01-02', 'b', [0, 1])")
    sql("INSERT INTO docs VALUES (3, '2024-01-03', 'b', [3, 4])")


def with_client(server, work, mode="auto"):
    async def run():
        async with httpx2.AsyncClient(headers=as_user(server), timeout=PATIENCE_S, trust_env=False) as http:
            transport = streamable_http_client(f"http://{server.host}:{server.http_port}/mcp", http_client=http)
            async with Client(transport, mode=mode) as client:
                return await work(client)

    return asyncio.run(run())


@pytest.fixture
def tool(server, database):
    """A tool's result, or the text of its error."""

    def call(name, **arguments):
        result = with_client(server, lambda client: client.call_tool(name, {"database": database, **arguments}))
        return result.content[0].text if result.is_error else result.structured_content

    return call


def test_the_schema_is_current_and_ranks_filtered_columns(server, database, sql, docs):
    sql("CREATE VIEW recent AS SELECT id FROM docs")
    sql("SELECT v FROM docs d WHERE d.day > '2024-01-01' AND `SH``OP` = 'a' ORDER BY id")
    sql("SELECT 1 FROM recent WHERE id IN (SELECT id FROM docs WHERE length(`sh``op`) > 0)")
    table, view = schema(server, database=database)["tables"]
    assert table.pop("tier_bytes").keys() == {"hot"}
    assert table == {
        "database": database,
        "name": "docs",
        "kind": "table",
        "comment": "Notes",
        "columns": [
            {"name": "id", "type": "bigint", "not_null": True},
            {"name": "day", "type": "date", "not_null": True},
            {"name": "sh`op", "type": "varchar(8)", "comment": 'Where "it" sold'},
            {"name": "v", "type": "vector(2)"},
        ],
        "unique_key": ["id", "day"],
        "partitioning": {
            "by": "range",
            "columns": ["day"],
            "partitions": 1,
            "from": "2024-01-01",
            "before": "2025-01-01",
        },
        "vector_indexes": [{"name": "near", "column": "v", "metric": "cosine", "dimension": 2, "indexed_rows": 0}],
        "most_filtered": ["sh`op", "day"],
        "approximate_rows": 3,
    }
    assert (view["kind"], view["columns"][0]["name"]) == ("view", "id")
    sql("ALTER TABLE docs DROP COLUMN `sh``op`, RENAME TO `ü & x`")
    assert [it["most_filtered"] for it in schema(server, database=database, table="ü & x")["tables"]] == [["day"]]
    assert request(server, "GET", "/api/schema?tables=docs")[0] == 400


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_client_logs_in_and_finds_the_tools(guarded_server, mode):
    async def work(client):
        return (await client.list_tools()).tools, await client.call_tool("query", {"sql": "SELECT 1 AS n"})

    tools, result = with_client(guarded_server, work, mode)
    assert [tool.name for tool in tools] == ["describe_tables", "query", "vector_search"]
    assert all(tool.annotations.read_only_hint for tool in tools)
    assert json.loads(result.content[0].text) == {"columns": ["n"], "rows": [[1]], "truncated": False}
    assert post(guarded_server, "/mcp", {})[0] == request(guarded_server, "GET", "/api/schema")[0] == 401


def test_the_tools_describe_query_and_search(server, database, tool, docs):
    assert tool("describe_tables") == schema(server, database=database)
    values = "SELECT 9007199254740993, 1.50, 0.5e0, NULL, X'ff00', day, v, true FROM docs WHERE id = 3"
    assert tool("query", sql=values)["rows"] == [
        ["9007199254740993", "1.50", 0.5, None, "0xff00", "2024-01-03", "[3, 4]", 1]
    ]
    assert len(tool("query", sql="DESCRIBE docs")["rows"]) == 4

    found = tool("vector_search", table="docs", vector=[0, 2], k=2)
    assert found["columns"] == ["id", "day", "sh`op", "_distance"]
    assert [(row[0], round(row[3], 5)) for row in found["rows"]] == [(2, 0), (3, 0.2)]
    narrowed = {"filter": "`sh``op` = 'b' -- why", "select": ["id"], "metric": "l2"}
    assert tool("vector_search", table="docs", vector=[3, 5], **narrowed)["rows"] == [[3, 1], [2, 5]]
    assert "Error" in tool("vector_search", table="docs", vector=[1, 2, 3])
    assert "no table" in tool("vector_search", table="docs` -- ", vector=[1, 2])
    assert "from 1 to 1000" in tool("vector_search", table="docs", vector=[1, 2], k=0)
    assert "unknown field `limit`" in tool("query", sql="SELECT 1", limit=1)


def test_no_tool_changes_anything_or_reaches_a_file(server, sql, tool, docs):
    for statement in [
        "DELETE FROM docs",
        "/*!50000 DROP TABLE docs */",
        "SELECT 1; DELETE FROM docs",
        "WITH a AS (SELECT 1) DELETE FROM docs",
        "SELECT 1 INTO OUTFILE 'mcp.csv'",
        "SELECT * INTO copied FROM docs",
        "SET GLOBAL long_query_time = 0",
        "KILL 1",
        "CALL state_eval('return 1', 0)",
        "BEGIN",
        "EXPLAIN ANALYZE SELECT * FROM local('mcp.csv')",
        "SHOW TABLES WHERE EXISTS (SELECT 1 FROM docs, LATERAL local('mcp.csv'))",
    ]:
        assert re.match("Error (1792|1064):", tool("query", sql=statement)), statement
    assert "1792" in tool("vector_search", table="docs", vector=[1, 0], filter="id IN (SELECT * FROM local('mcp.csv'))")
    assert sql("SELECT count(*) FROM docs") == [(3,)] and not (server.files_dir / "mcp.csv").exists()


def test_results_and_requests_are_bounded(server, tool):
    many = tool("query", sql="SELECT * FROM generate_series(1, 1000000000000)", max_rows=3)
    assert (len(many["rows"]), many["truncated"]) == (3, True)
    wide = tool("query", sql="SELECT repeat('x', 100000) FROM generate_series(1, 100)")
    assert wide["truncated"] and len(json.dumps(wide)) < 300_000
    status, reply = post(server, "/mcp", "x" * (2 << 20))
    assert status == 400 and "1 MiB" in reply["Message"]


def test_a_client_that_leaves_ends_its_query(server, sql):
    def states():
        return sql("SELECT error_code FROM information_schema.slow_queries WHERE statement = %s", ENDLESS + " AS mcp")

    call = {"name": "query", "arguments": {"sql": ENDLESS + " AS mcp"}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    connection = http.client.HTTPConnection(server.host, server.http_port)
    kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    connection.request("POST", "/mcp", body, kinds)
    wait_until(lambda: any(row[7] == ENDLESS + " AS mcp" and row[5] >= 1 for row in sql("SHOW PROCESSLIST")))
    connection.close()
    wait_until(states)
    assert states() == [(1317,)]


@pytest.mark.parametrize("page", ["agents.md", "operating.md"])
def test_the_sql_of_the_docs_runs(connection, page):
    blocks = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    results = [query(connection, statement) for block in blocks for statement in block.split(";\n") if statement]
    assert any(results)
