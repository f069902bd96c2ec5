"""The GPU from SQL down, on a stand-in for NVIDIA's driver that runs the real kernels on the host.

With HEARTH_TEST_REAL_GPU set, the tests that need no fault use the machine's own driver instead.
"""

import functools
import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from server import ROOT, Server, query
from tiering import refused
from vectors import INDEXED, embedded, fill, literal, plan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in for the GPU driver needs Linux")

VECTORS, _ = embedded(3020, 16)
SEARCH = f"SELECT id, vector_distance(v, {literal(VECTORS[-1])}) d FROM t WHERE id % 3 > 0 ORDER BY d LIMIT 10"
MANY = "SELECT q.id, n.id FROM q, LATERAL (SELECT id FROM t ORDER BY vector_distance(t.v, q.v) LIMIT 5) n"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("cuda"), ROOT / "index/tests/stand_in"
    flags = (source / "flags").read_text().split() + ["-fcf-protection=none"] * (platform.machine() == "x86_64")
    subprocess.run(["cc", *flags, source / "driver.c", "-lm", "-o", folder / "libcuda.so"], check=True)
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}


@pytest.fixture
def driver(request):
    return {} if "HEARTH_TEST_REAL_GPU" in os.environ else request.getfixturevalue("stand_in")


@contextmanager
def serving(directory, environment, metric="l2", builder="cpu"):
    with Server(directory, environment=environment) as server, server.connect(database="default") as connection:
        sql = functools.partial(query, connection)
        sql(f"SET GLOBAL vector_device = '{builder}'")
        properties = f'{INDEXED}, "vector_index_params" = "nlist=12,metric={metric}"'
        layout = "UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 2"
        sql(f"CREATE TABLE t (id INT, v VECTOR(16)) {layout} PROPERTIES({properties})")
        sql("CREATE TABLE q (id INT, v VECTOR(16))")
        fill(server, "default", "t", id=np.arange(3000), v=VECTORS[:3000])
        fill(server, "default", "q", id=np.arange(20), v=VECTORS[3000:])
        sql("BUILD VECTOR INDEX ON t")
        sql("DELETE FROM t WHERE id % 7 = 0")
        yield sql, server
    assert "panicked" not in server.log.read_text()


def on(sql, device, statement):
    sql(f"SET vector_device = '{device}'")
    return sorted(sql(statement)), [message for _, _, message in sql("SHOW WARNINGS")]


def device(sql):
    """Its name, its resident bytes and its trouble."""
    return sql("SHOW BACKENDS")[0][-3:]


@pytest.mark.parametrize("metric", ["l2", "cosine", "inner_product"])
def test_the_gpu_gives_the_cpus_answers(tmp_path, driver, metric):
    with serving(tmp_path, driver, metric, builder="gpu") as (sql, _):
        name, resident, trouble = device(sql)
        assert name.startswith("gpu: ") and (resident, trouble) == (0, "")
        sql("WARM UP TABLE t")
        assert device(sql)[1] > 0
        for nprobe in (3, 12):
            sql(f"SET ivf_nprobe = {nprobe}")
            for statement in (SEARCH, MANY):
                assert on(sql, "gpu", statement) == (on(sql, "cpu", statement)[0], [])
        for wanted, used in [("gpu", name), ("cpu", "cpu: "), ("auto", "cpu: ")]:
            sql(f"SET vector_device = '{wanted}'")
            assert f"device({used}" in plan(sql, SEARCH, analyze=True)


def test_a_full_device_leaves_the_search_to_the_cpu(tmp_path, driver):
    with serving(tmp_path, driver) as (sql, _):
        answers = {statement: on(sql, "gpu", statement)[0] for statement in (SEARCH, MANY)}
        sql("SET GLOBAL vector_cache_size = 1000")
        assert device(sql)[1] < 1000
        for statement, rows in answers.items():
            found, (warning,) = on(sql, "gpu", statement)
            assert found == rows and "too small" in warning
        assert "device(cpu: " in plan(sql, SEARCH, analyze=True)
        sql("SET GLOBAL vector_cache_size = DEFAULT")
        assert on(sql, "gpu", SEARCH) == (answers[SEARCH], [])


@pytest.mark.parametrize("fault", [{"CUDA_STAND_IN_CORRUPT": "2"}, {"CUDA_STAND_IN_FAIL_CALL": "1500"}])
def test_a_faulty_device_leaves_every_search_to_the_cpu(tmp_path, stand_in, fault):
    with serving(tmp_path, stand_in | fault) as (sql, server):
        sql("SET ivf_nprobe = 12")
        rows, _ = on(sql, "cpu", SEARCH)
        for _ in range(200):
            found, warnings = on(sql, "gpu", SEARCH)
            assert found == rows
            if warnings:
                break
        assert "the GPU failed" in warnings[0] and on(sql, "auto", SEARCH) == (rows, warnings)
        assert device(sql)[0].startswith("cpu: ") and "the GPU failed" in device(sql)[2]
        assert "the GPU failed" in server.log.read_text()


def test_a_hidden_device_is_none(tmp_path, driver):
    with serving(tmp_path, driver | {"CUDA_VISIBLE_DEVICES": ""}) as (sql, _):
        refused(sql, "SET vector_device = 'gpu'", "there is no usable GPU")
        assert on(sql, "auto", SEARCH)[1] == [] and device(sql)[0].startswith("cpu: ")
