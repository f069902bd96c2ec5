"""The vector data sets that the speed and recall targets are stated on.

    wordnet   116,659 WordNet 3.0 glosses x 384 (all-MiniLM-L6-v2, unit length)
    sift      1,000,000 RootSIFT descriptors x 128, from Debian's wallpaper photographs
    made768   100,000 generated vectors x 768, and likewise made1536

Each lands in $HEARTH_DATASETS (default ~/.cache/hearth-datasets) as NAME/base.parquet
(id BIGINT, category INT, [body STRING,] embedding FLOAT[d]), NAME/queries.npy (1,000 vectors
that are not in the base) and NAME/truth.npy (each query's 100 nearest ids by L2, exact).

Building them needs Debian's apt-get and dpkg, and access to Hugging Face.
WordNet and its categories are the work of Princeton University.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(os.environ.get("HEARTH_DATASETS", Path.home() / ".cache/hearth-datasets"))
QUERIES = 1000
REAL = ("wordnet", "sift")
NLISTS = {"wordnet": 1024, "sift": 4096, "made768": 1024, "made1536": 1024}

Vectors = npt.NDArray[np.float32]
Ids = npt.NDArray[np.int64]


@dataclass(frozen=True)
class DataSet:
    name: str
    parquet: Path
    base: Vectors
    queries: Vectors
    truth: Ids

    def first(self, queries: int) -> "DataSet":
        return replace(self, queries=self.queries[:queries], truth=self.truth[:queries])


def unpack(scratch: Path, *packages: str) -> Path:
    """Unpack Debian packages under `scratch` without installing them."""
    subprocess.run(["apt-get", "download", "-qq", *packages], cwd=scratch, stdout=sys.stderr, check=True)
    for deb in scratch.glob("*.deb"):
        subprocess.run(["dpkg", "-x", deb, scratch / "root"], check=True)
    return scratch / "root"


def nearest(base: Vectors, queries: Vectors, k: int) -> Ids:
    """Row numbers of each query's k nearest rows by L2, nearest first."""
    norms = np.einsum("ij,ij->i", base, base)
    found = []
    for start in range(0, len(queries), 100):
        scores = norms - 2 * queries[start : start + 100] @ base.T
        top = np.argpartition(scores, k, axis=1)[:, :k]
        order = np.argsort(np.take_along_axis(scores, top, axis=1), axis=1)
        found.append(np.take_along_axis(top, order, axis=1))
    return np.concatenate(found)


def save(name: str, base: Vectors, queries: Vectors, columns: dict[str, pa.Array]) -> None:
    folder = ROOT / name
    folder.mkdir(parents=True, exist_ok=True)
    table = pa.table({"id": np.arange(len(base)), **columns, "embedding": as_column(base)})
    np.save(folder / "queries.npy", queries)
    np.save(folder / "truth.npy", nearest(base, queries, 100))
    # The base appears last and whole, so that an interrupted build is started again.
    pq.write_table(table, folder / "base.partial", row_group_size=65536)
    (folder / "base.partial").rename(folder / "base.parquet")


def embed(texts: list[str]) -> Vectors:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repo = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.enable_truncation(32)
    tokenizer.enable_padding()
    model = onnxruntime.InferenceSession(hf_hub_download(repo, "onnx/model_quantized.onnx"))
    vectors = np.empty((len(texts), 384), np.float32)
    by_length = np.argsort([len(text) for text in texts], kind="stable")
    for rows in np.array_split(by_length, max(1, len(texts) // 128)):
        encoded = tokenizer.encode_batch([texts[row] for row in rows])
        ids = np.array([e.ids for e in encoded])
        mask = np.array([e.attention_mask for e in encoded])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        vectors[rows] = (model.run(None, feed)[0] * mask[..., None].astype(np.float32)).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def wordnet(scratch: Path) -> None:
    """`category` is WordNet's lexicographer file, so a filter on it correlates with the vectors."""
    bodies, categories = [], []
    for path in sorted((unpack(scratch, "wordnet-base") / "usr/share/wordnet").glob("data.*")):
        for line in path.read_text().splitlines():
            if not line.startswith(" "):
                head, gloss = line.split(" | ", 1)
                fields = head.split()
                bodies.append(f"{fields[4].replace('_', ' ')}: {gloss.strip()}")
                categories.append(int(fields[1]))
    vectors = embed(bodies)
    order = np.random.default_rng(1).permutation(len(bodies))
    held, kept = order[:QUERIES], order[QUERIES:]
    columns = {
        "category": pa.array(np.array(categories, np.int32)[kept]),
        "body": pa.array([bodies[row] for row in kept]),
    }
    save("wordnet", vectors[kept], vectors[held], columns)


def sift(scratch: Path) -> None:
    """`category` is uniform in 0..99, so a filter on it is independent of the vectors."""
    import cv2

    root = unpack(scratch, "plasma-workspace-wallpapers", "mate-backgrounds", "ukui-wallpapers")
    pictures = [p for p in sorted(root.rglob("*")) if p.suffix in (".jpg", ".png") and not p.is_symlink()]
    detector = cv2.SIFT.create(nfeatures=100_000, contrastThreshold=0.005)
    parts: list[Vectors] = []
    seen, wanted = set(), 1_000_000 + QUERIES
    for path in sorted(pictures, key=lambda p: (p.suffix, -p.stat().st_size)):
        picture = path.parent.parent if path.parent.name.startswith("images") else path.name.split("_")[0]
        if picture in seen or sum(map(len, parts)) >= wanted:
            continue
        seen.add(picture)
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        if image is None:
            sys.exit(f"cannot decode {path}")
        scale = min(1.0, 3840 / max(image.shape))
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        descriptors = detector.detectAndCompute(image, None)[1]
        if descriptors is not None:
            parts.append(np.asarray(descriptors, np.float32))
    found = np.concatenate(parts)
    if len(found) < wanted:
        sys.exit(f"only {len(found)} descriptors in the pictures, {wanted} needed")
    rng = np.random.default_rng(1)
    found = found[rng.permutation(len(found))[:wanted]]
    found = np.sqrt(found / found.sum(axis=1, keepdims=True))
    category = pa.array(rng.integers(0, 100, wanted - QUERIES, dtype=np.int32))
    save("sift", found[QUERIES:], found[:QUERIES], {"category": category})


class Clusters:
    """Overlapping Gaussian clusters in a few dimensions, turned into many, with noise in all of them."""

    def __init__(self, dim: int, latent: int, spread: float) -> None:
        rng = np.random.default_rng(0)
        self._centres = rng.standard_normal((1024, latent), np.float32)
        self._basis = np.linalg.qr(rng.standard_normal((dim, latent)))[0].T.astype(np.float32)
        self._spread, self._noise = spread, 0.7 * spread * (latent / dim) ** 0.5

    def draw(self, rows: int, seed: int) -> Vectors:
        rng, (latent, dim) = np.random.default_rng(seed), self._basis.shape
        points = self._centres[rng.integers(len(self._centres), size=rows)]
        points += self._spread * rng.standard_normal((rows, latent), np.float32)
        vectors = rng.random((rows, dim), np.float32)
        vectors -= 0.5
        vectors *= self._noise
        vectors += points @ self._basis
        return vectors


def made(dim: int) -> None:
    clusters = Clusters(dim, latent=48, spread=1.1)
    category = pa.array(np.random.default_rng(1).integers(0, 100, 100_000, dtype=np.int32))
    save(f"made{dim}", clusters.draw(len(category), 1), clusters.draw(QUERIES, 2), {"category": category})


def as_column(vectors: Vectors) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])


def load(name: str) -> DataSet:
    """Read a data set, building it first if it is missing."""
    folder = ROOT / name
    parquet = folder / "base.parquet"
    if not parquet.exists():
        print(f"building {folder}, which takes some minutes", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            if name in REAL:
                {"wordnet": wordnet, "sift": sift}[name](Path(scratch))
            else:
                made(int(name.removeprefix("made")))
    column = pq.read_table(parquet, columns=["embedding"])["embedding"].combine_chunks()
    base = column.flatten().to_numpy().reshape(len(column), -1)
    return DataSet(name, parquet, base, np.load(folder / "queries.npy"), np.load(folder / "truth.npy"))
