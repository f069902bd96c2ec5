"""A real disk that fills, a flush that stalls, and descriptors that run out. No acknowledged row is lost."""

import contextlib
import itertools
import os
import socket
import subprocess
from pathlib import Path

import pymysql
import pytest
from loading import stream_load
from server import HOST, PATIENCE_S, Server, error_of, query, wait_until


@pytest.fixture
def cramped(tmp_path):
    """A server whose data is on a tmpfs of 64 MiB, in namespaces of its own, and the way to that folder from here."""
    (tmp_path / "data").mkdir()
    hold = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", hold, tmp_path / "data"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no user namespace")
        inside = ["nsenter", "--target", str(holder.pid), "--user", "--mount", "--preserve-credentials"]
        with Server(tmp_path, flags=["--memory-limit", "128MiB"], launcher=inside) as server:
            yield server, Path(f"/proc/{holder.pid}/root{tmp_path}/data")


def fill(folder, left_bytes):
    disk = os.statvfs(folder)
    with contextlib.suppress(OSError), (folder / "filler").open("ab") as filler:
        filler.write(bytes(max(0, disk.f_bavail * disk.f_frsize - left_bytes)))


def test_a_nearly_full_disk_refuses_rows_and_still_answers_and_drops(cramped):
    server, folder = cramped
    connection, loaded = server.connect(), 0
    query(connection, "CREATE TABLE kept AS SELECT 7 AS n")
    query(connection, "CREATE TABLE t (s TEXT)")
    fill(folder, 16 << 20)
    while (reply := stream_load(server, "default", b"\n".join(os.urandom(500).hex().encode() for _ in range(2000))))[
        "Status"
    ] == "Success":
        loaded += 2000
    assert "disk is nearly full" in reply["Message"] and loaded > 0
    fill(folder, 3 << 20)
    wide = "SELECT concat(value, repeat('x', 300)) FROM generate_series(1, 1000000) ORDER BY 1"
    for statement in ["INSERT INTO kept VALUES (8)", wide]:
        with pytest.raises(pymysql.MySQLError, match="disk is nearly full"):
            query(connection, statement)
    assert query(connection, "SELECT count(*), sum(length(s)) FROM t") == [(loaded, 1000 * loaded)]
    query(connection, "DROP TABLE t")
    wait_until(lambda: error_of(connection, "INSERT INTO kept VALUES (9)") is None)
    assert query(connection, "SELECT n FROM kept ORDER BY 1") == [(7,), (9,)]


def test_a_full_disk_stops_the_node_which_restarts_with_every_write(cramped):
    server, folder = cramped
    query(server.connect(), "CREATE TABLE kept AS SELECT 7 AS n")
    client = server.redis(retry=None)
    client.rpush("list", "first")
    fill(folder, 0)
    acknowledged = 1
    with pytest.raises(Exception, match="UNKNOWN|TRYAGAIN|[Cc]onnection"):
        while True:
            acknowledged = client.rpush("list", "x" * 1000)
    assert server.process.wait(PATIENCE_S) == 1
    assert "No space left on device" in server.log.read_text()
    (folder / "filler").unlink()
    server.restart(kill=True)
    assert server.redis().rpush("list", "last") - acknowledged in (1, 2)
    query(server.connect(), "INSERT INTO kept VALUES (8)")
    assert query(server.connect(), "SELECT sum(n) FROM kept") == [(15,)]


def test_a_stalled_flush_bounds_the_tails_and_loses_nothing(tmp_path):
    def tail_rows():
        with connection.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute("SHOW PARTITIONS FROM t")
            return cursor.fetchone()["TailRowCount"]

    (tmp_path / "flushed.pause").touch()
    flags, environment = ["--tuning", "tails_bytes=256KiB,maintenance_ms=10"], {"HEARTH_FAILPOINTS": str(tmp_path)}
    with Server(tmp_path, flags=flags, environment=environment) as server:
        connection = server.connect()
        query(connection, "CREATE TABLE t (n INT, s TEXT)")
        for number in range(60):
            query(connection, "INSERT INTO t VALUES (%s, %s)", number, os.urandom(8 << 10).hex())
        wait_until((tmp_path / "flushed.reached").exists)
        assert 8 <= tail_rows() <= 17
        expected = [(60, sum(range(60)))]
        assert query(connection, "SELECT count(*), sum(n) FROM t") == expected
        (tmp_path / "flushed.pause").rename(tmp_path / "resumed")
        wait_until(lambda: tail_rows() < 8)
        server.restart(kill=True)
        assert query(server.connect(), "SELECT count(*), sum(n) FROM t") == expected


def test_connections_leave_descriptors_for_the_files(tmp_path):
    flags = ["--tuning", "snapshot_log_bytes=16KiB,flush_ms=10,maintenance_ms=10"]
    with Server(tmp_path, flags=flags, launcher=["prlimit", "--nofile=192:192"]) as server:
        connection = server.connect()
        query(connection, "CREATE TABLE t (n INT, s TEXT)")
        with contextlib.ExitStack() as flood:
            for port in itertools.islice(itertools.cycle([server.redis_port, server.http_port]), 300):
                flood.enter_context(socket.create_connection((HOST, port), PATIENCE_S))
            wait_until(lambda: "descriptors are running out" in server.log.read_text())
            with pytest.raises(pymysql.MySQLError, match="1040"):
                for _ in range(192):
                    flood.enter_context(server.connect())
            # The log makes snapshots and new files meanwhile, and tails become segments.
            for number in range(20):
                query(connection, "INSERT INTO t VALUES (%s, %s)", number, os.urandom(4 << 10).hex())
            query(connection, "ADMIN COMPACT TABLE t")
            assert query(connection, "SELECT count(*), sum(n) FROM t") == [(20, 190)]
        wait_until(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 100)
        assert query(server.connect(), "SELECT count(*) FROM t") == [(20,)]
