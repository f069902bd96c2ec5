"""PostgreSQL with pgvector, from conda-forge. Its data is kept beside the data sets, since its indexes build slowly."""

import os
import pwd
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import corpus
import numpy as np
from corpus import DataSet, Ids, Vectors
from exchange import Protocol, ask, exchange
from mariadb import free_port
from nodes import HOST, wait_until
from timing import K, Pass

PACKAGES = ["postgresql=18", "pgvector"]
SETTINGS = ["shared_buffers=4GB", "maintenance_work_mem=4GB", "max_wal_size=8GB", "jit=off", "random_page_cost=1.1"]
EF_MAX = 1000


def message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!I", len(body) + 4) + body


def is_ready(reply: bytes) -> bool:
    return reply.endswith(b"Z\0\0\0\5I")


def first_column(reply: bytes) -> list[bytes]:
    values = []
    while reply:
        end = 1 + int.from_bytes(reply[1:5], "big")
        if reply[:1] == b"E":
            raise RuntimeError(reply[5:end].decode())
        if reply[:1] == b"D":
            values.append(reply[11 : 11 + int.from_bytes(reply[7:11], "big")])
        reply = reply[end:]
    return values


POSTGRESQL = Protocol(is_ready, lambda reply: [int(value) for value in first_column(reply)])


def connect(port: int) -> socket.socket:
    link = socket.create_connection((HOST, port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    ask(link, message(b"", struct.pack("!HH", 3, 0) + b"user\0bench\0database\0postgres\0\0"), is_ready)
    return link


def sql(link: socket.socket, statement: str) -> list[bytes]:
    return first_column(ask(link, message(b"Q", statement.encode() + b"\0"), is_ready))


def execution(vector: Vectors, value: int | None) -> bytes:
    """Of the prepared statement `search`, with its parameters in binary."""
    parameters = [struct.pack("!HH", len(vector), 0) + vector.astype(">f4").tobytes()]
    parameters += [] if value is None else [struct.pack("!i", value)]
    values = b"".join(struct.pack("!I", len(it)) + it for it in parameters)
    bind = message(b"B", b"\0search\0" + struct.pack("!HHH", 1, 1, len(parameters)) + values + b"\0\0")
    return bind + message(b"E", bytes(5)) + message(b"S", b"")


class Postgres:
    def __init__(self, port: int, clients: int) -> None:
        self._links = [connect(port) for _ in range(clients)]
        self._admin = connect(port)
        sql(self._admin, "CREATE EXTENSION IF NOT EXISTS vector; CREATE EXTENSION IF NOT EXISTS pg_prewarm")
        [server] = sql(self._admin, "SHOW server_version")
        [extension] = sql(self._admin, "SELECT extversion FROM pg_extension WHERE extname = 'vector'")
        self.version = f"PostgreSQL {server.decode()} with pgvector {extension.decode()}"

    def load(self, data: DataSet, groups: Mapping[str, Ids]) -> None:
        """Leaves the table and its indexes in the buffers."""
        if not sql(self._admin, f"SELECT 1 FROM pg_class WHERE relname = '{data.name}_hnsw'"):
            self._create(data, groups)
        indexes = f"SELECT indexrelid::regclass FROM pg_index WHERE indrelid = '{data.name}'::regclass"
        sql(self._admin, f"SELECT pg_prewarm(it) FROM (SELECT '{data.name}'::regclass UNION ALL {indexes}) t (it)")

    def _create(self, data: DataSet, groups: Mapping[str, Ids]) -> None:
        """The HNSW index has pgvector's default parameters, and is made last."""
        name, (count, dim) = data.name, data.base.shape
        columns = "".join(f"{column} int, " for column in ["id", *groups])
        sql(self._admin, f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({columns}embedding vector({dim}))")
        sql(self._admin, f"ALTER TABLE {name} ALTER embedding SET STORAGE PLAIN")
        integers = [np.arange(count), *groups.values()]
        rows = np.zeros(count, [("fields", ">i2"), ("words", ">i4", 2 * len(integers) + 2), ("vector", ">f4", dim)])
        rows["fields"], rows["vector"] = len(integers) + 1, data.base
        rows["words"][:, :-2:2], rows["words"][:, 1:-2:2] = 4, np.column_stack(integers)
        rows["words"][:, -2:] = 4 + 4 * dim, dim << 16
        self._admin.sendall(message(b"Q", f"COPY {name} FROM STDIN BINARY\0".encode()))
        for part in [b"PGCOPY\n\xff\r\n" + bytes(9), *(it.tobytes() for it in np.array_split(rows, 64)), b"\xff\xff"]:
            self._admin.sendall(message(b"d", part))
        first_column(ask(self._admin, message(b"c", b""), is_ready))
        for column in groups:
            sql(self._admin, f"CREATE INDEX ON {name} ({column})")
        sql(self._admin, f"VACUUM ANALYZE {name}")
        sql(self._admin, f"CREATE INDEX {name}_hnsw ON {name} USING hnsw (embedding vector_l2_ops)")
        sql(self._admin, "CHECKPOINT")

    def search(
        self, table: str, column: str | None, requests: Sequence[bytes], ef: int | None, clients: int = 1
    ) -> Pass:
        """Without `ef`, a B-tree finds the rows of the filter, and they are all scored."""
        where, types = (f"WHERE {column} = $2", "vector, int") if column else ("", "vector")
        order = "embedding <-> $1" if ef else "(embedding <-> $1) + 0"
        for link in self._links[:clients]:
            sql(
                link,
                f"DEALLOCATE ALL; SET hnsw.ef_search = {ef or 1}; SET enable_sort = {not ef};"
                f"SET hnsw.iterative_scan = {'relaxed_order' if column else 'off'};"
                "SET plan_cache_mode = force_generic_plan; SET max_parallel_workers_per_gather = 0;"
                f"PREPARE search ({types}) AS SELECT id FROM {table} {where} ORDER BY {order} LIMIT {K}",
            )
        return exchange(self._links[:clients], requests, POSTGRESQL)


@contextmanager
def installed(data: Path) -> Iterator[tuple[Path, Path, int | None]]:
    """Gives the prefix, the data and the user. PostgreSQL does not run as root, whose home no other user may enter, and
    its programs cannot be moved once they are installed."""
    with tempfile.TemporaryDirectory() as scratch:
        prefix, moved = Path(scratch, "prefix"), Path(scratch, "data")
        install = ["micromamba", "create", "-yq", "-p", str(prefix), "-c", "conda-forge", *PACKAGES]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        if os.geteuid() != 0:
            yield prefix, data, None
            return
        user = pwd.getpwnam("nobody").pw_uid
        os.chmod(scratch, 0o755)
        shutil.move(data, moved)
        try:
            subprocess.run(["chown", "-R", str(user), moved], check=True)
            yield prefix, moved, user
        finally:
            shutil.move(moved, data)


@contextmanager
def serve(clients: int) -> Iterator[Postgres]:
    (corpus.ROOT / "postgresql").mkdir(mode=0o700, exist_ok=True)
    with installed(corpus.ROOT / "postgresql") as (prefix, data, user):
        if not (data / "PG_VERSION").exists():
            initdb = [str(prefix / "bin/initdb"), "-A", "trust", "-U", "bench", "--no-locale", str(data)]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, user=user, cwd=data)
        port = free_port()
        command = [str(prefix / "bin/postgres"), "-D", str(data), "-h", HOST, "-p", str(port), "-k", ""]
        command += [f"--{setting}" for setting in SETTINGS]
        probe = [str(prefix / "bin/pg_isready"), "-q", "-h", HOST, "-p", str(port)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, user=user, cwd=data) as process:
            try:
                wait_until(lambda: process.poll() is not None or subprocess.run(probe).returncode == 0)
                yield Postgres(port, clients)
            finally:
                process.send_signal(signal.SIGINT)
