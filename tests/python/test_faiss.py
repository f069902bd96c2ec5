"""Files to and from FAISS, which is also the oracle for what a probe finds."""

import functools
import json
import random

import faiss
import numpy as np
import pymysql
import pytest
from server import BINARY, Server, query
from tiering import refused
from vectors import INDEXED, embedded, fill, literal

WITH_FAISS = BINARY.with_name("hearth-faiss")
ROWS, DIM = 6000, 24
VECTORS, _ = embedded(ROWS + 50, DIM)
BASE, ASKED, IDS = VECTORS[:ROWS], VECTORS[ROWS:], np.arange(ROWS) * 7 - 49


@pytest.fixture(scope="module")
def featured(tmp_path_factory):
    if not WITH_FAISS.exists():
        pytest.skip("the feature `faiss` needs cmake, a C++ compiler and OpenBLAS")
    with Server(tmp_path_factory.mktemp("faiss"), binary=WITH_FAISS) as server:
        server.files_dir.mkdir(exist_ok=True)
        with server.connect(database="default") as connection:
            yield server, functools.partial(query, connection)
    assert "panicked" not in server.log.read_text()


def test_without_the_feature_statements_say_how_to_get_it(sql):
    for statement in ("EXPORT VECTOR INDEX ON t TO 'a.faiss'", "SELECT * FROM faiss('a.faiss')"):
        refused(sql, statement, "--features faiss")


def exported(featured, name, metric):
    server, sql = featured
    properties = f'{INDEXED}, "vector_index_params" = "nlist=40,metric={metric}"'
    sql(f"CREATE TABLE {name} (id BIGINT, v VECTOR({DIM})) UNIQUE KEY(id) PROPERTIES({properties})")
    fill(server, "default", name, id=IDS, v=BASE)
    sql(f"BUILD VECTOR INDEX ON {name}")
    sql(f"DELETE FROM {name} WHERE id = -49")
    sql(f"INSERT INTO {name} VALUES (1, NULL)")
    assert sql(f"EXPORT VECTOR INDEX ON {name} TO '{name}.faiss'")[0][0] == ROWS - 1
    return faiss.read_index(str(server.files_dir / f"{name}.faiss"))


def agreement(sql, table, index, nprobe):
    sql(f"SET ivf_nprobe = {nprobe}")
    index.nprobe = nprobe
    queries = ASKED / np.linalg.norm(ASKED, axis=1, keepdims=True) if "cosine" in table else ASKED
    ours = [sql(f"SELECT id FROM {table} ORDER BY vector_distance(v, {literal(it)}) LIMIT 10") for it in ASKED]
    theirs = index.search(queries, 10)[1].tolist()
    return np.mean([len({id for (id,) in a} & set(b)) / 10 for a, b in zip(ours, theirs, strict=True)])


@pytest.mark.parametrize("metric", ["l2", "cosine", "inner_product"])
def test_faiss_finds_the_same_neighbours(featured, metric):
    _, sql = featured
    index = exported(featured, f"by_{metric}", metric)
    assert (index.ntotal, index.nlist, index.d) == (ROWS - 1, 40, DIM)
    assert agreement(sql, f"by_{metric}", index, 40) == 1
    if metric != "inner_product":
        # One list holds well under all the true neighbours, so this shows that the lists are the same.
        assert min(agreement(sql, f"by_{metric}", index, nprobe) for nprobe in (1, 3)) >= 0.99


def rows(sql, name):
    return {id: json.loads(text) for id, text in sql(f"SELECT id, embedding FROM faiss('{name}')")}


def written(server, factory, count=300):
    index = faiss.index_factory(DIM, factory)
    index.train(BASE[:1000])
    if factory.startswith(("IVF", "IDMap")):
        index.add_with_ids(BASE[:count], IDS[:count])
    else:
        index.add(BASE[:count])
    path = server.files_dir / f"{factory.replace(',', '_')}_{count}.index"
    faiss.write_index(index, str(path))
    return path


@pytest.mark.parametrize(
    ("factory", "count"), [("Flat", 300), ("IDMap,Flat", 300), ("IVF8,Flat", 300), ("IVF16,Flat", 3), ("IVF4,Flat", 0)]
)
def test_a_file_is_a_table(featured, factory, count):
    server, sql = featured
    found = rows(sql, written(server, factory, count).name)
    ids = np.arange(count) if factory == "Flat" else IDS[:count]
    assert sorted(found) == ids.tolist()
    assert np.array_equal(np.array([found[id] for id in ids], np.float32).reshape(-1, DIM), BASE[:count])


def test_other_and_damaged_files_are_errors(featured):
    server, sql = featured
    for factory in ("HNSW8", "IVF4,SQ8", "SQ8"):
        refused(sql, f"SELECT * FROM faiss('{written(server, factory).name}')", "not a FAISS Flat")
    refused(sql, "SELECT * FROM faiss('../LOCK')", "outside")
    whole, rng, path = written(server, "IVF2,Flat", 2).read_bytes(), random.Random(1), server.files_dir / "damaged"
    for size in [*range(0, len(whole), 23), len(whole) + 1]:
        path.write_bytes((whole + b"x")[:size])
        refused(sql, "SELECT * FROM faiss('damaged')", "damaged")
    outcomes = set()
    for _ in range(200):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + bytes([rng.choice([0x7F, 0xFF])]) + whole[at + 1 :])
        try:
            outcomes.add(len(sql("SELECT * FROM faiss('damaged')")))
        except pymysql.MySQLError as error:
            assert "Cannot read 'damaged'" in str(error)
            outcomes.add("refused")
    assert outcomes == {2, "refused"}


def test_an_export_says_what_it_lacks(featured):
    _, sql = featured
    sql(f"CREATE TABLE named (name VARCHAR(9), n INT, v VECTOR(2)) DUPLICATE KEY(name) PROPERTIES({INDEXED})")
    export = "EXPORT VECTOR INDEX ON named TO 'named.faiss'"
    refused(sql, export, "id_column")
    export += ' PROPERTIES("id_column" = "n")'
    refused(sql, export, "no vectors")
    sql("INSERT INTO named VALUES ('a', 5, [1, 2]), ('b', NULL, [3, 4])")
    refused(sql, export, "NULL")
    sql("DELETE FROM named WHERE n IS NULL")
    sql("INSERT INTO named VALUES ('c', -1, [3, 4])")
    refused(sql, export, "-1")
    sql("DELETE FROM named WHERE n = -1")
    sql(export)
    assert rows(sql, "named.faiss") == {5: [1, 2]}
    refused(sql, export, "already exists")
