"""TLS on every port, with real clients that check the certificate, and between nodes."""

import http.client
import json
import ssl
import subprocess

import mysql.connector
import pymysql
import pytest
import redis
from adbc_driver_flightsql import DatabaseOptions, dbapi
from loading import basic, request
from server import BINARY, ENVIRONMENT, HOST, PATIENCE_S, Server, User, error_of, query, wait_until

PASSWORD = "open sesame"
# More than a socket's buffers hold.
LARGE = "x" * (8 << 20)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Two authorities, and a certificate from the first for this host."""
    folder = tmp_path_factory.mktemp("pem")

    def make(name, *more):
        new = ["openssl", "req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        names = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*new, *names, *more], cwd=folder, check=True, capture_output=True)

    for authority in ["ca", "other"]:
        make(authority, "-addext", "keyUsage=keyCertSign")
    extensions = ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    make("node", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    return lambda name: str(folder / name)


def flags(pem, mode="required"):
    certificate = ["--tls-cert-file", pem("node.pem"), "--tls-key-file", pem("node.key")]
    return [*certificate, "--tls-ca-file", pem("ca.pem"), "--tls", mode]


@pytest.fixture(scope="module")
def strict(tmp_path_factory, pem):
    with Server(tmp_path_factory.mktemp("strict"), PASSWORD, flags(pem)) as server:
        yield server
    assert "panicked" not in server.log.read_text()


def hearth(*arguments):
    environment = ENVIRONMENT | {"HEARTH_PASSWORD": PASSWORD}
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_S)


def use_every_port(server, pem):
    context = ssl.create_default_context(cafile=pem("ca.pem"))
    with server.connect(ssl=context) as connection:
        assert isinstance(connection._sock, ssl.SSLSocket)
        assert query(connection, f"SELECT @@have_ssl, repeat('x', {len(LARGE)})") == [("YES", LARGE)]
        query(connection, "CREATE OR REPLACE VIEW one AS SELECT 1 AS n")
        query(connection, "CREATE TABLE IF NOT EXISTS t (n INT)")
    for plugin in ["mysql_native_password", "caching_sha2_password"]:
        options = {"ssl_ca": pem("ca.pem"), "ssl_verify_identity": True, "auth_plugin": plugin}
        with mysql.connector.connect(**server.login(), **options) as connection:
            assert query(connection, "SELECT n FROM one") == [(1,)]
    with server.redis(ssl=True, ssl_ca_certs=pem("ca.pem"), password=PASSWORD) as client:
        assert client.set("large", LARGE) and client.get("large") == LARGE
    with open(pem("ca.pem")) as authority:
        options = {"username": "root", "password": PASSWORD, DatabaseOptions.TLS_ROOT_CERTS.value: authority.read()}
    with dbapi.connect(f"grpc+tls://{HOST}:{server.flight_port}", options, autocommit=True) as flight:
        assert query(flight, "SELECT n FROM one") == [(1,)]
    connection = http.client.HTTPSConnection(HOST, server.http_port, timeout=PATIENCE_S, context=context)
    connection.request("PUT", "/api/default/t/_stream_load", b"1\n2", {"Authorization": basic("root", PASSWORD)})
    assert json.load(connection.getresponse())["NumberLoadedRows"] == 2
    connection.close()
    connection.request("PUT", "/api/default/t/_stream_load", b"one", {"Authorization": basic("root", PASSWORD)})
    assert json.load(connection.getresponse())["ErrorURL"].startswith("https://")
    connection.close()


def test_every_port_has_tls(strict, pem):
    use_every_port(strict, pem)


def test_where_it_is_required_every_port_says_so(strict):
    with pytest.raises(pymysql.MySQLError, match="3159"):
        strict.connect(ssl_disabled=True)
    with pytest.raises(redis.RedisError, match="requires TLS"):
        strict.redis(password=PASSWORD, retry=None).ping()
    with pytest.raises(Exception, match="requires TLS"):
        strict.flight()
    status, reply = request(strict, "GET", "/api/health")
    assert (status, reply["Message"]) == (403, "This server requires TLS")


def test_where_it_is_optional_a_port_serves_both_kinds(tmp_path, pem):
    with Server(tmp_path, PASSWORD, flags(pem, "optional")) as server:
        use_every_port(server, pem)
        assert query(server.connect(ssl_disabled=True), "SELECT count(*) FROM t") == [(2,)]
        assert server.redis(password=PASSWORD).exists("large")
        assert request(server, "GET", "/api/health")[0] == 200
        with server.flight() as flight:
            assert query(flight, "SELECT n FROM one") == [(1,)]


def test_our_own_clients_check_the_certificate(server, strict, pem, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n41,42\n")

    def both(target, *more):
        load = hearth("load", "--port", target.http_port, *more, "--create", "loaded", tmp_path / "rows.csv")
        return load, hearth("sql", "--port", target.mysql_port, *more, "-e", "SELECT b FROM loaded")

    load, shell = both(strict, "--tls-ca-file", pem("ca.pem"))
    assert "Loaded 1 row" in load.stdout and "42" in shell.stdout, (load, shell)
    for target, more, cause in [
        (strict, [], "requires TLS"),
        (strict, ["--tls-ca-file", pem("other.pem")], "UnknownIssuer"),
        (strict, ["--tls-ca-file", pem("ca.pem"), "--host", "localhost"], "not valid for name"),
        (strict, ["--tls-ca-file", pem("ca.pem"), "--user", "nobody"], "Access denied"),
        (server, ["--tls-ca-file", pem("ca.pem")], "no TLS on this port"),
    ]:
        for ended in both(target, *more):
            assert ended.returncode == 1 and cause in ended.stderr, ended


def test_bad_settings_are_named_at_the_start(tmp_path, pem):
    for more, cause in [
        (["--tls", "required"], "--tls-cert-file"),
        (["--tls-cert-file", pem("node.pem"), "--tls-key-file", pem("other.key")], "does not suit the certificate"),
        (["--tls-cert-file", pem("node.key"), "--tls-key-file", pem("node.key")], "no certificate"),
        (["--tls-cert-file", pem("node.pem"), "--tls-key-file", pem("node.pem")], "private key"),
        (["--tls-ca-file", pem("missing.pem")], "missing.pem"),
    ]:
        ended = hearth("serve", "--data-dir", tmp_path, *more)
        assert ended.returncode == 1 and cause in ended.stderr, ended


def test_nodes_call_each_other_with_tls_and_share_their_users(strict, pem, tmp_path):
    join = ["--join", f"{HOST}:{strict.rpc_port}"]
    for more, cause in [([], "requires TLS"), (["--tls-ca-file", pem("other.pem")], "UnknownIssuer")]:
        ports = ["--http-port", 0, "--rpc-port", 0]
        ended = hearth("backend", "--data-dir", tmp_path / "stranger", *ports, *join, *more)
        assert ended.returncode == 1 and cause in ended.stderr, ended

    for name in ["first", "second"]:
        (tmp_path / name).mkdir()
    with Server(tmp_path / "first", PASSWORD, flags(pem)) as first:
        join = ["--join", f"{HOST}:{first.rpc_port}"]
        with Server(tmp_path / "second", PASSWORD, flags(pem) + join) as second:
            context = ssl.create_default_context(cafile=pem("ca.pem"))
            root, ada = first.connect(ssl=context), User(second, "ada")
            wait_until(lambda: all("FOLLOWER" in row for row in query(root, "SHOW FRONTENDS")))
            query(root, "CREATE TABLE t (n BIGINT) PROPERTIES('replication_num'='1')")
            query(root, "INSERT INTO t SELECT value FROM generate_series(1, 200000)")
            query(root, "CREATE USER ada IDENTIFIED BY %s", ada.password)
            theirs = ada.connect(ssl=context)
            query(root, "GRANT WRITE ON STATE 'ada:' TO ada")
            query(root, "GRANT SELECT ON t TO ada")
            assert query(theirs, "SELECT count(DISTINCT n) FROM t") == [(200000,)]
            query(root, "REVOKE SELECT ON t FROM ada")
            assert error_of(theirs, "SELECT count(*) FROM t") == 1142
            # One of the two forwards it, with the user's prefixes.
            for frontend in [ada, User(first, "ada")]:
                with frontend.redis(ssl=True, ssl_ca_certs=pem("ca.pem")) as client:
                    assert client.set("ada:a", 1)
                    with pytest.raises(redis.exceptions.NoPermissionError):
                        client.set("other", 1)
