"""Starting and stopping: scripts/cluster, and the compose file's nodes run as plain processes. No image is built."""

import json
import re
import shutil
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

import pymysql
import pytest
from server import BINARY, ENVIRONMENT, PATIENCE_S, ROOT, Server, error_of, own_net, query, wait_until
from tiering import move

DRAIN_S = 20


@pytest.fixture
def net():
    return own_net()


def test_a_client_that_retries_does_not_hold_up_a_stop(tmp_path):
    with Server(tmp_path) as server, server.connect() as connection:
        server.process.terminate()
        while error_of(connection, "SELECT 1") in (None, 1053):
            pass
        server.process.wait(PATIENCE_S)
    assert "cancelling" not in server.log.read_text()


def check_cluster(frontends, starts, password=""):
    """Adds a row through one frontend, and counts them through another."""
    first, last = (
        pymysql.connect(host=host, port=9030, user="root", password=password, read_timeout=PATIENCE_S)
        for host in (frontends[0], frontends[-1])
    )
    with first, last:
        wait_until(lambda: [row[7] for row in query(first, "SHOW FRONTENDS")] == ["FOLLOWER"] * 3)
        wait_until(lambda: [row[9] for row in query(last, "SHOW BACKENDS")] == ["true"] * 3)
        query(first, "CREATE TABLE IF NOT EXISTS t (n INT)")
        query(first, "INSERT INTO t VALUES (1)")
        query(first, "ADMIN COMPACT TABLE t")
        assert query(last, "SELECT count(n) FROM t") == [(starts,)]


def test_the_script_starts_and_stops_only_its_own_nodes(tmp_path, net):
    folder = tmp_path / "a cluster"
    settings = {"HEARTH_BINARY": str(BINARY), "HEARTH_CLUSTER_DIR": str(folder), "HEARTH_CLUSTER_NET": net}

    def script(*arguments):
        command = [ROOT / "scripts/cluster", *arguments]
        return subprocess.run(command, env=ENVIRONMENT | settings, capture_output=True, text=True, timeout=PATIENCE_S)

    try:
        for starts in (1, 2):
            started = script("start")
            assert started.returncode == 0, started.stderr
            assert script("start").stdout == started.stdout
            assert script("status").stdout.count("running") == 6
            check_cluster([f"{net}.11", f"{net}.13"], starts)
            assert script("stop").returncode == 0
            status = script("status")
            assert (status.returncode, status.stdout.count("stopped")) == (1, 6)

        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
            (folder / "backend1.pid").write_text(str(bystander.pid))
            assert script("stop").returncode == 0
        assert bystander.returncode == 0

        failed = script("start", "--memory-limit", "1")
        assert failed.returncode == 1 and "at least 64MiB" in failed.stderr
    finally:
        script("stop")


def is_healthy(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PATIENCE_S):
            return True
    except OSError:
        return False


@pytest.mark.skipif(not all(map(shutil.which, ["docker-compose", "weed"])), reason="needs docker-compose and SeaweedFS")
def test_the_compose_file_is_valid_and_its_commands_form_a_cluster(tmp_path, net):
    secrets = {
        "HEARTH_ROOT_PASSWORD": "open sesame",
        "HEARTH_CLUSTER_SECRET": "a secret",
        "HEARTH_S3_SECRET_KEY": "key",
    }
    command = ["docker-compose", "-f", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    project = json.loads(subprocess.check_output(command, env=ENVIRONMENT | secrets))
    dockerfile = (ROOT / "docker/Dockerfile").read_text()
    assert re.search(r"^USER [1-9]", dockerfile, re.M) and 'ENTRYPOINT ["hearth"]' in dockerfile
    image = dict(setting.split("=") for setting in re.search(r"^ENV (.*)", dockerfile, re.M)[1].split())
    hosts = {name: f"{net}.{number}" for number, name in enumerate(project["services"], 1)}

    store = project["services"].pop("s3")

    def start_store():
        stand_ins = {"s3": hosts["s3"], "0.0.0.0": hosts["s3"], "/data": str(tmp_path)}
        command = ["weed", *(stand_ins.get(argument, argument) for argument in store["command"])]
        return subprocess.Popen(command, env=ENVIRONMENT | store["environment"], cwd=tmp_path)

    def cools():
        """With the statement of docs/tiering.md."""
        create = re.search(r"CREATE RESOURCE lake.*?;", (ROOT / "docs/tiering.md").read_text(), re.S)[0]
        create = create.replace("//s3:", f"//{hosts['s3']}:").replace("...", secrets["HEARTH_S3_SECRET_KEY"])
        login = {"host": hosts["frontend1"], "port": 9030, "user": "root", "password": secrets["HEARTH_ROOT_PASSWORD"]}
        with pymysql.connect(**login) as connection, suppress(pymysql.OperationalError):
            query(connection, create.replace("RESOURCE", "RESOURCE IF NOT EXISTS"))
            query(connection, move("t", "cold", "lake"))
            return query(connection, "SELECT sum(n) FROM t") == [(2,)]

    def start(name, service):
        """Loopback addresses stand in for the containers' names, and temporary files for their mounts."""
        assert int(service["stop_grace_period"].removesuffix("s")) > DRAIN_S
        stand_ins = {**hosts, "0.0.0.0": hosts[name]}
        for volume in service["volumes"]:
            stand_ins[volume["target"]] = str(tmp_path / volume["source"])
        for secret in service["secrets"]:
            path = tmp_path / f"{name}.{secret['source']}"
            path.write_text(secrets[project["secrets"][secret["source"]]["environment"]])
            stand_ins[secret["target"]] = str(path)
        environment = {key: stand_ins.get(value, value) for key, value in (image | service["environment"]).items()}
        assert environment["HEARTH_DATA_DIR"].startswith(str(tmp_path)) and environment["HEARTH_BIND"] == hosts[name]
        arguments = [stand_ins.get(argument, argument) for argument in service["command"]]
        return subprocess.Popen([BINARY, *arguments], env=ENVIRONMENT | environment)

    for starts in (1, 2):
        with ExitStack() as stack:
            nodes = []
            for name, service in project["services"].items():
                nodes.append(stack.enter_context(start(name, service)))
                stack.callback(nodes[-1].kill)
            for name, service in project["services"].items():
                url = service["healthcheck"]["test"][-1].replace("127.0.0.1", hosts[name])
                wait_until(lambda url=url: is_healthy(url))
            check_cluster([hosts["frontend1"], hosts["frontend3"]], starts, secrets["HEARTH_ROOT_PASSWORD"])
            if starts == 2:
                stack.callback(stack.enter_context(start_store()).kill)
                wait_until(cools)
            for node in nodes:
                node.terminate()
            assert [node.wait(PATIENCE_S) for node in nodes] == [0] * 6
