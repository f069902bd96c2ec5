"""Generated vectors, and tables of them."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from loading import stream_load

INDEXED = '"vector_index_type" = "IVF_FLAT"'


def embedded(rows, dim, seed=1, latent=12):
    """Overlapping clusters near a space of few dimensions, as embeddings are. Also gives each row's cluster."""
    rng = np.random.default_rng(seed)
    clusters = rng.integers(0, 20, rows)
    points = rng.normal(size=(20, latent))[clusters] + rng.normal(size=(rows, latent))
    return (points @ rng.normal(size=(latent, dim)) + 0.5 * rng.normal(size=(rows, dim))).astype(np.float32), clusters


def fill(server, database, table, **columns):
    arrays = {name: list(values) if np.ndim(values[0]) else values for name, values in columns.items()}
    file = io.BytesIO()
    pq.write_table(pa.table(arrays), file)
    reply = stream_load(server, database, file.getvalue(), table, format="parquet")
    assert reply["Status"] == "Success", reply


def literal(vector):
    return str([float(value) for value in vector])


def plan(sql, statement, analyze=False):
    return "\n".join(row[0] for row in sql(f"EXPLAIN {'ANALYZE ' * analyze}{statement}"))


def nearest(base, queries, k, rows=None):
    """By L2, among `rows`."""
    rows = np.arange(len(base)) if rows is None else np.flatnonzero(rows)
    base = base[rows].astype(np.float64)
    return rows[np.argsort((base**2).sum(axis=1) - 2 * queries @ base.T, axis=1)[:, :k]]


def recall(pairs, truth):
    """Of (query, row) pairs, which must be as many as the truth has."""
    assert len(set(pairs)) == len(pairs) == truth.size
    return len(set(pairs) & {(query, row) for query, rows in enumerate(truth.tolist()) for row in rows}) / truth.size
