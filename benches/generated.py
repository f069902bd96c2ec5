"""Loads more generated vectors than memory holds, and finds the true neighbours of some on the way."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from corpus import Clusters, DataSet, Vectors
from harness import seconds
from timing import K

CHUNK_ROWS = 1_000_000


def chunk(clusters: Clusters, number: int) -> Vectors:
    return clusters.draw(CHUNK_ROWS, number + 1)


def fill(
    clusters: Clusters, chunks: int, queries: Vectors, store: Callable[[Vectors, int], None]
) -> tuple[DataSet, float]:
    """`store` gets each chunk and the number of its first row. Also gives the seconds that it took in all."""
    scores, ids, spent = np.full((len(queries), K), np.inf, np.float32), np.zeros((len(queries), K), np.int64), 0.0
    for number in range(chunks):
        vectors = chunk(clusters, number)
        spent += seconds(partial(store, vectors, number * CHUNK_ROWS))
        new = (-2 * queries) @ vectors.T
        new += np.einsum("ij,ij->i", vectors, vectors)
        for query, row in enumerate(new):
            nearer = np.flatnonzero(row < scores[query, -1]) if number else np.argpartition(row, K)[:K]
            both = np.concatenate([scores[query], row[nearer]])
            best = np.argsort(both)[:K]
            scores[query], ids[query] = both[best], np.concatenate([ids[query], nearer + number * CHUNK_ROWS])[best]
    return DataSet("generated", Path(), queries[:0], queries, ids), spent
