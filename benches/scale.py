"""Measures 10 million generated vectors against 1 million, and a restart."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import generated
import numpy as np
import pyarrow as pa
from corpus import Clusters, DataSet, Vectors, as_column
from exchange import HearthClients, encoded, top_k
from harness import PROGRAM, Row, begin, options, print_table, seconds, verdict
from sql_side import Connection, launch_in
from timing import PASSES, Pass, narrowest, timed

CLUSTERS = Clusters(128, latent=20, spread=1.0)
QUERIES = 200
NLIST_MAX = 16_384


@dataclass
class Filled:
    data: DataSet
    server: Connection
    client: HearthClients
    requests: list[bytes]
    seconds: float
    """To load, compact and index."""

    def search(self, nprobe: int) -> Pass:
        return self.client.run(self.requests, nprobe)


def fill(millions: int, directory: str, servers: ExitStack) -> Filled:
    def store(vectors: Vectors, first: int) -> None:
        server.send(pa.table({"id": np.arange(first, first + len(vectors)), "embedding": as_column(vectors)}))

    pid, ports = servers.enter_context(launch_in(directory, PROGRAM))
    server = Connection(pid, ports["mysql"], ports["http"])
    server.records(
        "CREATE TABLE t (id BIGINT, embedding FLOAT ARRAY) DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1"
    )
    data, spent = generated.fill(CLUSTERS, millions, CLUSTERS.draw(QUERIES, 0), store)
    for statement in ["ADMIN COMPACT TABLE t", "CREATE INDEX i ON t (embedding) USING ANN", "BUILD VECTOR INDEX ON t"]:
        spent += seconds(partial(server.records, statement))
    return Filled(data, server, HearthClients(server.port), encoded(top_k("t", it) for it in data.queries), spent)


def compared(name: str, small: float, large: float, unit: str, most: float) -> Row:
    result = f"{large:,.0f} {unit}, against {small:,.0f} {unit}: {large / small:.1f}x"
    return name, result, verdict(f"{most}x at most", large / small <= most)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        with ExitStack() as servers:
            sides = [fill(1, first, servers), fill(10, second, servers)]
            widths = [narrowest(side.search, side.data, NLIST_MAX) for side in sides]
            pairs = list(zip(sides, widths, strict=True))
            rounds = [[timed([(it.search, width)], it.data, 1)[0] for it, width in pairs] for _ in range(PASSES)]
            small, large = (
                sorted(it, key=lambda it: it.seconds_per_query)[PASSES // 2] for it in zip(*rounds, strict=True)
            )
            ratio = large.seconds_per_query / small.seconds_per_query
            yield (
                "Top-10 on 10M rows, against 1M",
                f"{large}, against {small}: {ratio:.1f}x",
                verdict("4x at most", ratio <= 4),
            )
            yield compared("Loading, compacting and indexing", sides[0].seconds, sides[1].seconds, "s", 11)
            peaks = [(side.server.peak_memory_bytes() or 0) / 1e6 for side in sides]
            yield compared("The server's peak resident memory", peaks[0], peaks[1], "MB", 11)
            before = sides[1].client.run(sides[1].requests[:1], None).ids
        start = time.perf_counter()
        with launch_in(second, PROGRAM) as (_, ports):
            after = HearthClients(ports["mysql"]).run(sides[1].requests[:1], None).ids
            spent = time.perf_counter() - start
        if after != before:
            raise AssertionError("the answer differs after the restart")
        yield (
            "From a start after SIGKILL to the first answer, on 10M rows",
            f"{spent:.1f} s",
            verdict("under 5 s", spent < 5),
        )


def main() -> None:
    options(__doc__).parse_args()
    begin()
    print_table(rows())


if __name__ == "__main__":
    main()
