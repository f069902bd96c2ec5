"""A `hearth serve` of our own, loaded over HTTP and searched from PyMySQL."""

import base64
import http.client
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pymysql
from corpus import DataSet
from pymysql.cursors import DictCursor
from timing import K, Pass

HOST = "127.0.0.1"
COLUMN_TYPES = {"id": "BIGINT", "category": "INT", "body": "STRING", "embedding": "FLOAT ARRAY"}


class Connection:
    def __init__(self, pid: int, mysql_port: int, http_port: int) -> None:
        self._pid, self.port, self._http_port = pid, mysql_port, http_port
        self._cursor = pymysql.connect(host=HOST, port=mysql_port, user="root", database="default").cursor()

    def peak_memory_bytes(self) -> int | None:
        return peak_memory_bytes(self._pid)

    def records(self, sql: str) -> list[dict[str, Any]]:
        cursor = self._cursor.connection.cursor(DictCursor)
        cursor.execute(sql)
        return list(cursor.fetchall())

    def send(self, rows: pa.Table, table: str = "t") -> None:
        with tempfile.TemporaryDirectory() as scratch:
            pq.write_table(rows, Path(scratch, "rows"), compression="none", use_dictionary=False)
            self.upload(Path(scratch, "rows"), table)

    def upload(self, parquet: Path, table: str = "t") -> None:
        headers = {
            "Authorization": "Basic " + base64.b64encode(b"root:").decode(),
            "Content-Length": str(parquet.stat().st_size),
            "format": "parquet",
        }
        connection = http.client.HTTPConnection(HOST, self._http_port, blocksize=1 << 20)
        with parquet.open("rb") as body:
            connection.request("PUT", f"/api/default/{table}/_stream_load", body, headers)
        response = connection.getresponse()
        reply = response.read().decode()
        connection.close()
        if response.status != 200 or json.loads(reply).get("Status") != "Success":
            raise RuntimeError(f"the load failed with HTTP {response.status}: {reply}")


class Server(Connection):
    """Holds one data set at a time, in the table `t`."""

    def __init__(self, data: DataSet, pid: int, mysql_port: int, http_port: int) -> None:
        super().__init__(pid, mysql_port, http_port)
        self._data = data
        self._passes = 0

    def load(self, nlist: int | None, copies: int = 1, buckets: int = 1, key: str = "DUPLICATE KEY") -> float:
        """Replaces the table, and returns the seconds taken to load, compact and index it."""
        columns = ", ".join(f"{name} {COLUMN_TYPES[name]}" for name in pq.read_schema(self._data.parquet).names)
        parameters = "" if nlist is None else f', "vector_index_params" = "nlist={nlist}"'
        self._cursor.execute("DROP TABLE IF EXISTS t")
        self._cursor.execute(
            f"CREATE TABLE t ({columns}) {key}(id) DISTRIBUTED BY HASH(id) BUCKETS {buckets}"
            f' PROPERTIES("replication_num" = "{copies}", "vector_index_type" = "IVF_FLAT"{parameters})'
        )
        start = time.perf_counter()
        self.upload(self._data.parquet)
        self._cursor.execute("ADMIN COMPACT TABLE t")
        self._cursor.execute("BUILD VECTOR INDEX ON t")
        return time.perf_counter() - start

    def search(self, nprobe: int | None, table: str = "t") -> Pass:
        """`None` leaves the width to the server."""
        self._cursor.execute(f"SET ivf_nprobe = {'DEFAULT' if nprobe is None else nprobe}")
        statements = self._fresh_statements(table)
        results = []
        start = time.perf_counter()
        for statement in statements:
            self._cursor.execute(statement)
            results.append(self._cursor.fetchall())
        return Pass(time.perf_counter() - start, [[row[0] for row in rows] for rows in results])

    def _fresh_statements(self, table: str) -> list[str]:
        """Each pass nudges one value of every query by a little more, so that no literal is ever sent twice."""
        self._passes += 1
        queries = self._data.queries.copy()
        queries[:, 0] += np.float32(1e-7 * self._passes)
        literals = (", ".join(map(str, query)) for query in queries)
        return [f"SELECT id FROM {table} ORDER BY vector_distance(embedding, [{text}]) LIMIT {K}" for text in literals]


@contextmanager
def launch_in(directory: str, program: Path, *flags: str) -> Iterator[tuple[int, dict[str, int]]]:
    """Gives the process id, and the port of each protocol. The server is killed at the end."""
    command = [str(program), "serve", "--data-dir", directory, "--mysql-port", "0", "--http-port", "0"]
    command += ["--flight-port", "0", "--redis-port", "0", "--rpc-port", "0", *flags]
    environment = {"HEARTH_LOG": "error", **os.environ}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.pid, read_ports(process)
        finally:
            process.kill()


@contextmanager
def launch(program: Path, *flags: str) -> Iterator[tuple[int, dict[str, int]]]:
    with tempfile.TemporaryDirectory() as directory, launch_in(directory, program, *flags) as started:
        yield started


@contextmanager
def serve(program: Path, data: DataSet) -> Iterator[Server]:
    with launch(program) as (pid, ports):
        yield Server(data, pid, ports["mysql"], ports["http"])


def peak_memory_bytes(pid: int) -> int | None:
    """The most that has been resident since the start, where Linux says."""
    status = Path(f"/proc/{pid}/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:")), None)


def read_ports(process: subprocess.Popen[str]) -> dict[str, int]:
    assert process.stdout is not None
    ports = {}
    for line in process.stdout:
        protocol, found, port = line.strip().partition(f": {HOST}:")
        if found:
            ports[protocol] = int(port)
        if {"mysql", "http", "flight", "redis"} <= ports.keys():
            return ports
    raise RuntimeError(f"the server ended with status {process.wait()}")
