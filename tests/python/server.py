"""Starts the real binary on free ports."""

import os
import random
import subprocess
import time
from pathlib import Path

import pymysql
import redis
from adbc_driver_flightsql import dbapi

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HEARTH_BINARY") or ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/hearth")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("HEARTH_")}
HOST = "127.0.0.1"
# Turns a hang into a failure. No test depends on anything being faster.
PATIENCE_S = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def query(connection, sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params or None)
        return list(cursor.fetchall())


def error_of(connection, sql):
    """The number of the statement's error, or None."""
    try:
        query(connection, sql)
    except pymysql.MySQLError as error:
        return error.args[0]


def own_net():
    """A loopback /24, for programs that use fixed ports."""
    return f"127.{random.randrange(1, 255)}.{random.randrange(256)}"


class Frontend:
    host, name, password = HOST, "root", ""
    mysql_port, http_port, flight_port, redis_port = 9030, 8030, 8070, 6379

    def login(self):
        """The keyword arguments that both Python drivers connect with."""
        return {"host": self.host, "port": self.mysql_port, "user": self.name, "password": self.password}

    def connect(self, **options):
        limits = {"read_timeout": PATIENCE_S, "max_allowed_packet": 1 << 30}
        return pymysql.connect(**{**self.login(), **limits, **options})

    def redis(self, **options):
        return redis.Redis(self.host, self.redis_port, decode_responses=True, socket_timeout=PATIENCE_S, **options)

    def flight_uri(self):
        return f"grpc://{self.host}:{self.flight_port}"

    def flight(self):
        login = {"username": self.name, "password": self.password}
        return dbapi.connect(self.flight_uri(), db_kwargs=login, autocommit=True)


class User(Frontend):
    """Another user's ways into a frontend."""

    def __init__(self, frontend, name, password="it's: a secret"):
        self.name, self.password = name, password
        for part in ["host", "mysql_port", "http_port", "flight_port", "redis_port"]:
            setattr(self, part, getattr(frontend, part))

    def redis(self, **options):
        return super().redis(username=self.name, password=self.password, **options)


class Cluster(Frontend):
    """Three frontends and three backends. Clients go to the second frontend."""

    def __init__(self, directory):
        self.folder, self.net = directory, own_net()
        self.host = f"{self.net}.12"

    def script(self, verb):
        names = {"HEARTH_BINARY": str(BINARY), "HEARTH_CLUSTER_DIR": str(self.folder), "HEARTH_CLUSTER_NET": self.net}
        return subprocess.run([ROOT / "scripts/cluster", verb], env=ENVIRONMENT | names, timeout=PATIENCE_S).returncode

    def __enter__(self):
        if self.script("start") != 0:
            self.script("stop")
            raise RuntimeError("the cluster did not start")
        return self

    def __exit__(self, *_):
        assert self.script("stop") == 0
        assert not any("panicked" in log.read_text() for log in self.folder.glob("*.log"))


class Server(Frontend):
    def __init__(self, directory, password="", flags=(), environment=(), launcher=(), binary=BINARY):
        self.program = [*launcher, binary]
        self.environment = dict(environment)
        self.password = password
        self.flags = flags
        self.data_dir = directory / "data"
        self.files_dir = self.data_dir / "files"
        self.log = directory / "log"

    def __enter__(self):
        command = [*self.program, "serve", "--data-dir", self.data_dir, "--mysql-port", "0", "--http-port", "0"]
        command += ["--flight-port", "0", "--redis-port", "0", "--rpc-port", "0", *self.flags]
        environment = {**ENVIRONMENT, **self.environment, "HEARTH_ROOT_PASSWORD": self.password}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
        lines = [self.process.stdout.readline() for _ in range(5)]
        assert all(lines), self.log.read_text()
        ports = (int(line.rpartition(":")[2]) for line in lines)
        self.mysql_port, self.http_port, self.rpc_port, self.flight_port, self.redis_port = ports
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE_S) == 0, self.log.read_text()
        finally:
            self.process.kill()
            self.process.stdout.close()

    def restart(self, kill=False):
        """On the same data, and on other ports."""
        if kill:
            self.process.kill()
            self.process.wait()
            self.process.stdout.close()
        else:
            self.__exit__()
        assert "panicked" not in self.log.read_text(), self.log.read_text()
        self.__enter__()
