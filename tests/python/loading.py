"""Files made by pyarrow, and a Stream Load client."""

import base64
import http.client
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
from server import PATIENCE_S


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def arrow(table, rows=None, new_writer=pa.ipc.new_stream, **options):
    sink = io.BytesIO()
    with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def request(server, method, path, body=None, headers=None):
    """Sends the whole body before reading, as `requests` does. An iterable body is sent in chunks."""
    connection = http.client.HTTPConnection(server.host, server.http_port, timeout=PATIENCE_S)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def stream_load(server, database, body, table="t", **headers):
    headers = {"Authorization": basic(server.name, server.password), "Expect": "100-continue", **headers}
    status, reply = request(server, "PUT", f"/api/{database}/{table}/_stream_load", body, headers)
    assert status == 200, reply
    return reply


def assert_failed(reply, sql, *words):
    assert reply["Status"] == "Fail" and all(word in reply["Message"] for word in words), reply
    assert (reply["NumberLoadedRows"], sql("SELECT count(*) FROM t")) == (0, [(0,)])
