"""Measures the recall target, searches in one statement, and tenants, and prints Markdown tables."""

import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import corpus
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq
from adbc_driver_flightsql import dbapi
from corpus import NLISTS, REAL, DataSet, Ids, Vectors
from harness import PROGRAM, begin, options
from index_side import hearth_index
from sql_side import HOST, Server, launch
from timing import PASSES, K, narrowest

TARGETS = (0.9, 0.95, 0.99)
KS = (1, 10, 100)
BATCH_QUERIES = 10_000
TENANTS = 10_000
FAR_SHARE = 0.3

Mask = npt.NDArray[np.bool_]


class Client:
    """A server that has a data set in `t`, and takes queries in `q`."""

    def __init__(self, data: DataSet, pid: int, ports: dict[str, int]) -> None:
        self.data, self.server = data, Server(data, pid, ports["mysql"], ports["http"])
        self.flight = dbapi.connect(f"grpc://{HOST}:{ports['flight']}", autocommit=True).cursor()

    def fetch(self, sql: str) -> pa.Table:
        self.flight.execute(sql)
        return self.flight.fetch_arrow_table()

    def fill(self, table: str, vectors: Vectors, **others: npt.NDArray[np.int64]) -> None:
        rows = pa.table({"id": np.arange(len(vectors)), **others, "embedding": corpus.as_column(vectors)})
        self.server.send(rows, table)
        self.server.records(f"ADMIN COMPACT TABLE {table}")

    def ask(self, queries: Vectors) -> None:
        self.server.records("DROP TABLE IF EXISTS q")
        self.server.records("CREATE TABLE q (id INT, embedding FLOAT ARRAY) DISTRIBUTED BY HASH(id) BUCKETS 1")
        self.fill("q", queries)

    def search(self, k: int, condition: str = "TRUE", table: str = "t") -> tuple[Ids, float]:
        """Each query's ids, and the seconds that they all took."""
        inner = (
            f"SELECT id FROM {table} t WHERE {condition} ORDER BY vector_distance(t.embedding, q.embedding) LIMIT {k}"
        )
        start = time.perf_counter()
        found = self.fetch(f"SELECT q.id AS query, n.id FROM q, LATERAL ({inner}) n")
        seconds, queries = time.perf_counter() - start, found["query"].to_numpy()
        return found["id"].to_numpy()[np.argsort(queries, kind="stable")].reshape(queries.max() + 1, -1), seconds


def recalls(found: Ids, truth: Ids) -> npt.NDArray[np.float64]:
    return np.asarray((found[:, :, None] == truth[:, None, : found.shape[1]]).any(axis=2).mean(axis=1))


def truth_among(data: DataSet, rows: Mask, k: int) -> Ids:
    ids = np.flatnonzero(rows)
    return ids[corpus.nearest(data.base[ids], data.queries, min(k, len(ids) - 1))]


def filters(data: DataSet) -> Iterator[tuple[str, Mask]]:
    ids, category = np.arange(len(data.base)), pq.read_table(data.parquet, columns=["category"])[0].to_numpy()
    yield from ((f"id % {step} = 0", ids % step == 0) for step in (2, 20, 1000))
    if data.name == "wordnet":
        yield "category > 12", category > 12
        # Animals, plants, and verbs of weather.
        yield from ((f"category = {number}", category == number) for number in (5, 20, 43))


def widths(client: Client) -> Iterator[str]:
    yield "| k | Target | Recall | Lists probed | Best fixed width | Lists | Time |\n|---|---|---|---|---|---|---|"
    for k, target in product(KS, TARGETS):

        def run(nprobe: int | str, k: int = k) -> tuple[float, float]:
            client.fetch(f"SET ivf_nprobe = {nprobe}")
            found, seconds = client.search(k)
            return float(recalls(found, client.data.truth).mean()), seconds

        short, best = 0, 1
        while run(best)[0] < target:
            short, best = best, 2 * best
        while best - short > max(1, best // 32):
            middle = (short + best) // 2
            short, best = (short, middle) if run(middle)[0] >= target else (middle, best)
        client.fetch("SET ivf_nprobe = DEFAULT")
        client.fetch(f"SET vector_recall_target = {target}")
        pairs = [(run(best), run("DEFAULT")) for _ in range(3)]
        ratio = min(ours[1] for _, ours in pairs) / min(fixed[1] for fixed, _ in pairs)
        search = f"SELECT id FROM t ORDER BY vector_distance(embedding, {client.data.queries[0].tolist()}) LIMIT {k}"
        chosen = int(str(client.fetch(f"EXPLAIN {search}")[0].to_pylist()).split("nprobe=")[1].split()[0])
        yield f"| {k} | {target} | {pairs[0][1][0]:.3f} | {chosen} | {best} | {chosen / best:.2f}x | {ratio:.2f}x |"


def filtered(client: Client) -> Iterator[str]:
    """The least recall over k, for all the queries and for those that are farthest from the rows."""
    data = client.data
    yield f"\n| Filter | Rows | {' | '.join(f'Target {target}' for target in TARGETS)} |\n|---|---|---|---|---|"
    for condition, rows in filters(data):
        truth, cells = truth_among(data, rows, max(KS)), []
        far = np.argsort(-np.linalg.norm(data.queries - data.base[rows].mean(axis=0), axis=1))
        for target in TARGETS:
            client.fetch(f"SET vector_recall_target = {target}")
            each = [recalls(client.search(min(k, truth.shape[1]), condition)[0], truth) for k in KS]
            worst_far = min(it[far[: int(FAR_SHARE * len(far))]].mean() for it in each)
            cells.append(f"{min(it.mean() for it in each):.3f}" + f" ({worst_far:.3f})" * ("category" in condition))
        yield f"| `{condition}` | {rows.mean():.1%} | {' | '.join(cells)} |"


def recall(client: Client, _pid: int) -> Iterator[str]:
    client.ask(client.data.queries)
    yield from widths(client)
    yield from filtered(client)


def batch(client: Client, pid: int) -> Iterator[str]:
    """The queries are the held-out ones, and then rows that have been moved as far as their nearest neighbour is."""
    data, rng, nlist = client.data, np.random.default_rng(1), NLISTS[client.data.name]
    noise = rng.normal(size=(BATCH_QUERIES - len(data.queries), data.base.shape[1])).astype(np.float32)
    noise *= np.linalg.norm(data.queries - data.base[data.truth[:, 0]], axis=1).mean() / np.sqrt(noise.shape[1])
    queries = np.concatenate([data.queries, data.base[rng.choice(len(data.base), len(noise), replace=False)] + noise])
    client.fetch("SET vector_recall_target = DEFAULT")
    client.ask(data.queries)
    ours = narrowest(client.server.search, data, nlist)
    with hearth_index(data, nlist) as index:
        theirs = narrowest(index.search, data, nlist)
    client.ask(queries)
    client.fetch(f"SET ivf_nprobe = {ours}")
    cores = os.sched_getaffinity(pid)
    with hearth_index(replace(data, queries=queries), nlist) as index:
        pin(pid, {min(cores)})
        rounds = [(client.search(K), index.search(theirs)) for _ in range(PASSES)]
        pin(pid, cores)
    client.fetch("SET ivf_nprobe = DEFAULT")
    together, alone = statistics.median(it[0][1] for it in rounds), statistics.median(it[1].seconds for it in rounds)
    found = [rounds[0][0][0], np.array(rounds[0][1].ids)]
    reached = [f"{recalls(ids[: len(data.truth)], data.truth).mean():.3f}" for ids in found]
    yield f"| {BATCH_QUERIES:,} queries on one core | Seconds | nprobe | Recall |\n|---|---|---|---|"
    yield f"| One LATERAL statement, over Flight SQL | {together:.2f} | {ours} | {reached[0]} |"
    yield f"| `index`, one at a time | {alone:.2f} | {theirs} | {reached[1]} |\n\n{alone / together:.2f}x (target 1.5x)"


def pin(pid: int, cores: set[int]) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        try:
            os.sched_setaffinity(int(thread.name), cores)
        except ProcessLookupError:
            continue


def tenants(client: Client, _pid: int) -> Iterator[str]:
    """A tenant's rows are scattered over the table. The smaller table has the same rows for the tenants shown."""
    data, weights = client.data, 1 / np.arange(1, TENANTS + 1)
    tenant = np.random.default_rng(1).choice(TENANTS, len(data.base), p=weights / weights.sum())
    shown = [0, 3, 30, 300, 3000]
    kept = np.isin(tenant, shown) | (np.arange(len(tenant)) % 8 == 0)
    for table, rows in (("large", np.full(len(tenant), True)), ("small", kept)):
        layout = 'DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1 PROPERTIES("vector_index_type" = "IVF_FLAT")'
        client.server.records(f"CREATE TABLE {table} (id BIGINT, tenant INT, embedding FLOAT ARRAY) {layout}")
        client.fill(table, data.base[rows], tenant=tenant[rows])
        client.server.records(f"BUILD VECTOR INDEX ON {table}")
    client.ask(data.queries)
    client.fetch("SET vector_recall_target = DEFAULT")
    yield f"| Tenant's rows | Recall@{K} | In {len(tenant):,} rows | In {kept.sum():,} rows |\n|---|---|---|---|"
    for number in shown:
        rows, condition = tenant == number, f"tenant = {number}"
        truth = truth_among(data, rows, K)
        reached = recalls(client.search(truth.shape[1], condition, "large")[0], truth).mean()
        passes = [
            [client.server.search(None, f"{it} WHERE {condition}") for it in ("large", "small")] for _ in range(3)
        ]
        times = [
            f"{min(it.seconds for it in side) / len(data.queries) * 1e6:,.0f} µs" for side in zip(*passes, strict=True)
        ]
        yield f"| {rows.sum():,} | {reached:.3f} | {' | '.join(times)} |"


PARTS = {"recall": recall, "batch": batch, "tenants": tenants}


def main() -> None:
    arguments = options(__doc__, sets=REAL, parts=PARTS).parse_args()
    begin()
    for name in arguments.sets:
        with launch(PROGRAM) as (pid, ports):
            client = Client(corpus.load(name), pid, ports)
            client.server.load(NLISTS[name])
            for part in (part for part in arguments.parts if name == "sift" or part == "recall"):
                print(f"\n**`{name}`: {part}**\n")
                for line in PARTS[part](client, pid):
                    print(line, flush=True)
            client.flight.close()


if __name__ == "__main__":
    main()
