"""A MariaDB of our own on a free port. It syncs every commit, holds its tables in memory and keeps no binary log."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import pymysql
from nodes import HOST, wait_until

PROGRAM = shutil.which("mariadbd") or "/usr/sbin/mariadbd"
SETTINGS = [
    "--innodb-flush-log-at-trx-commit=1",
    "--innodb-buffer-pool-size=2G",
    "--innodb-log-file-size=512M",
    "--skip-log-bin",
]


def version() -> str:
    return subprocess.check_output([PROGRAM, "--version"], text=True).split()[2].partition("-")[0]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serve() -> Iterator[int]:
    """Gives the port. As in Hearth, `root` has no password and there is a database named `default`."""
    with tempfile.TemporaryDirectory() as directory:
        common = ["--no-defaults", f"--datadir={directory}/data", *(["--user=root"] if os.geteuid() == 0 else [])]
        install = ["mariadb-install-db", *common, "--skip-test-db", "--auth-root-authentication-method=normal"]
        subprocess.run(install, check=True, capture_output=True)
        port, path = free_port(), f"{directory}/socket"
        command = [PROGRAM, *common, *SETTINGS, f"--bind-address={HOST}", f"--port={port}", f"--socket={path}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: os.path.exists(path) or process.poll() is not None)
                if process.poll() is not None:
                    raise RuntimeError(f"MariaDB ended with status {process.returncode}")
                with pymysql.connect(unix_socket=path, user="root") as connection:
                    connection.cursor().execute("CREATE DATABASE `default`")
                yield port
            finally:
                process.kill()
