"""The indexes of the faiss-cpu wheel, each with the settings that are worth trying."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import corpus
import faiss
import numpy as np
from corpus import DataSet
from timing import BUILD_THREADS, K, Pass, Search

TRAINING_ROWS_PER_LIST = 64
VERSION: str = faiss.__version__
EF_MAX = 2048

Variants = dict[str, tuple[Search, int]]
"""By name: a search, and its greatest width."""


def one_by_one(index: Any, data: DataSet) -> Pass:
    """Calls the C++ method itself, so that the wrapper's checks and allocations are not charged to FAISS."""
    faiss.omp_set_num_threads(1)
    distances, ids = np.empty(K, np.float32), np.empty((len(data.queries), K), np.int64)
    calls = [
        (1, faiss.swig_ptr(query), K, faiss.swig_ptr(distances), faiss.swig_ptr(found))
        for query, found in zip(data.queries, ids, strict=True)
    ]
    search = index.search_c
    start = time.perf_counter()
    for call in calls:
        search(*call)
    return Pass(time.perf_counter() - start, ids.tolist())


class Faiss:
    """Builds IndexIVFFlat at once. The quantised indexes share its centroids."""

    def __init__(self, data: DataSet, nlist: int) -> None:
        rows, self._dim = data.base.shape
        self._data, self._nlist = data, nlist
        self._sample = data.base[np.random.default_rng(1).permutation(rows)[: TRAINING_ROWS_PER_LIST * nlist]]
        faiss.omp_set_num_threads(BUILD_THREADS)
        self._centroids: Any = faiss.IndexFlatL2(self._dim)
        self._flat: Any = faiss.IndexIVFFlat(self._centroids, self._dim, nlist)
        start = time.perf_counter()
        self._flat.train(self._sample)
        self._flat.add(data.base)
        self.build_seconds = time.perf_counter() - start
        self.memory_bytes: int = data.base.nbytes + 8 * rows + 4 * nlist * self._dim

    def ivf_flat(self, nprobe: int) -> Pass:
        self._flat.nprobe = nprobe
        return one_by_one(self._flat, self._data)

    def _kept(self, name: str, build: Callable[[], Any]) -> Any:
        """These builds are slow and are not timed, so they are kept beside the data."""
        path = corpus.ROOT / self._data.name / f"{name}-{VERSION}.faiss"
        if not path.exists():
            faiss.omp_set_num_threads(BUILD_THREADS)
            faiss.write_index(build(), f"{path}.partial")
            path.with_suffix(".faiss.partial").rename(path)
        return faiss.read_index(str(path))

    def hnsw(self) -> Variants:
        def build() -> Any:
            index: Any = faiss.IndexHNSWFlat(self._dim, 32)
            index.hnsw.efConstruction = 100
            index.add(self._data.base)
            return index

        def search(width: int) -> Pass:
            index.hnsw.efSearch = width
            return one_by_one(index, self._data)

        index = self._kept("hnsw", build)
        return {"M 32": (search, EF_MAX)}

    def _refined(self, name: str, make: Callable[[], Any], factors: tuple[int, ...]) -> Variants:
        """The best `factor` times k rows by their codes are scored exactly. Centroids are searched flat or by HNSW."""

        def build() -> Any:
            index = make()
            index.train(self._sample[: 1 << 15])
            index.add(self._data.base)
            return index

        def search(factor: int, quantizer: Any, nprobe: int) -> Pass:
            refined.k_factor, coded.nprobe, coded.quantizer, graph.hnsw.efSearch = factor, nprobe, quantizer, nprobe
            return one_by_one(refined, self._data)

        coded = self._kept(name, build)
        coded.own_fields = False
        refined: Any = faiss.IndexRefineFlat(coded, faiss.swig_ptr(self._data.base))
        graph: Any = faiss.IndexHNSWFlat(self._dim, 32)
        graph.add(self._centroids.reconstruct_n())
        return {
            f"{name}, {kind} centroids, {factor}k rescored": (partial(search, factor, quantizer), self._nlist // 4)
            for factor in factors
            for kind, quantizer in (("flat", self._centroids), ("HNSW", graph))
        }

    def fast_scan(self) -> Variants:
        def make(parts: int) -> Any:
            index: Any = faiss.IndexIVFPQFastScan(self._centroids, self._dim, self._nlist, parts, 4)
            index.by_residual = False
            return index

        fine, coarse = self._dim // 2, self._dim // 4
        variants = self._refined(f"PQ{fine}x4fs", partial(make, fine), (4, 8, 16))
        return variants | (self._refined(f"PQ{coarse}x4fs", partial(make, coarse), (8, 16)) if self._dim > 256 else {})

    def rabitq(self) -> Variants:
        make = partial(faiss.IndexIVFRaBitQFastScan, self._centroids, self._dim, self._nlist)
        return self._refined("RaBitQfs", make, (4, 16) if self._dim > 256 else (16, 40))
