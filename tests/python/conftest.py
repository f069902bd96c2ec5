"""Tests share two servers, one with a password, and each test has a database of its own."""

import functools
import itertools

import mysql.connector  # noqa: F401 Its C driver cannot be loaded after pyarrow.
import pytest
from loading import stream_load
from server import Cluster, Server, User, query

DATABASE_NUMBERS = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--no-skip", action="store_true", help="count a skipped test as a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skip"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server
    assert "panicked" not in server.log.read_text()


@pytest.fixture(scope="session")
def guarded_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded"), password="open: sesame") as server:
        yield server


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def database(server):
    name = f"test{next(DATABASE_NUMBERS)}"
    with server.connect() as connection:
        query(connection, f"CREATE DATABASE {name}")
        yield name
        query(connection, f"DROP DATABASE {name}")


@pytest.fixture
def connection(server, database):
    with server.connect(database=database) as connection:
        yield connection


@pytest.fixture
def sql(connection):
    return functools.partial(query, connection)


@pytest.fixture
def load(server, database):
    return functools.partial(stream_load, server, database)


@pytest.fixture
def state(server):
    """A Redis client, and an empty keyspace."""
    with server.redis() as client:
        client.flushall()
        yield client


@pytest.fixture
def user(server, database, sql):
    """One with no privilege."""
    user = User(server, f"user_of_{database}")
    sql(f"CREATE USER {user.name} IDENTIFIED BY %s", user.password)
    yield user
    sql(f"DROP USER IF EXISTS {user.name}")
