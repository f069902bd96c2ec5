"""LanceDB, in this process. Its tables are kept beside the data sets."""

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import corpus
import lancedb
import numpy as np
import pyarrow as pa
from corpus import DataSet, Ids
from timing import K, Pass

VERSION: str = lancedb.__version__
os.environ.setdefault("LANCE_LOG", "error")


class Lance:
    """A table for each kind of index: `IVF_HNSW_SQ` is one graph, and `IVF_SQ` has a list for each 1,024 rows."""

    def __init__(self, data: DataSet, groups: Mapping[str, Ids], kind: str) -> None:
        self._is_graph, self._queries = "HNSW" in kind, data.queries
        self.widest = 4096 if self._is_graph else len(data.base) // 1024
        database = lancedb.connect(corpus.ROOT / data.name / f"lancedb-{VERSION}")
        rows = pa.table({"id": np.arange(len(data.base)), **groups, "embedding": corpus.as_column(data.base)})
        self._table: Any = database.create_table(kind, rows, exist_ok=True)
        if len(list(self._table.list_indices())) <= len(groups):
            for column in groups:
                self._table.create_scalar_index(column, index_type="BITMAP")
            lists = 1 if self._is_graph else self.widest
            self._table.create_index(
                vector_column_name="embedding", index_type=kind, num_partitions=lists, ef_construction=100
            )

    def search(self, filters: Sequence[str | None], width: int, clients: int = 1) -> Pass:
        """There is a filter, or `None`, for each query to run."""

        def one(number: int) -> Any:
            query = self._table.search(self._queries[number % len(self._queries)]).select(["id", "_distance"]).limit(K)
            query = query.ef(max(width, K)) if self._is_graph else query.nprobes(width)
            return (query.where(filters[number], prefilter=True) if filters[number] else query).to_arrow()

        with ThreadPoolExecutor(clients) as threads:
            start = time.perf_counter()
            found = list((threads.map if clients > 1 else map)(one, range(len(filters))))
            return Pass(time.perf_counter() - start, [rows["id"].to_pylist() for rows in found])
