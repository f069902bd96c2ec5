"""Runs the README's query on 100 million generated vectors of 64 dimensions, or on as many as the disk holds."""

import shutil
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import generated
from corpus import Clusters
from events import CREATE, events, similar_users
from exchange import HearthClients, encoded
from harness import PROGRAM, Row, begin, options, print_table, seconds, verdict
from sql_side import Connection, launch
from timing import RECALL_TARGET, Pass

CLUSTERS = Clusters(64, latent=22, spread=2.0)
"""They overlap so far that, at 100 million rows, one probe finds about as few neighbours as it does on `sift`."""
NLIST = 4096
QUERIES = 200
DISK_BYTES_PER_MILLION = 450e6
"""With the index, and room to compact."""
PUBLISHED_QUERY_SECONDS, PUBLISHED_BUILD_SECONDS = 0.320, 23 * 60


def rows(millions: int) -> Iterator[Row]:
    """The users that are asked about are the first. Each timed pass asks about new ones."""
    with launch(PROGRAM) as (pid, ports):
        server = Connection(pid, ports["mysql"], ports["http"])
        server.records("SET GLOBAL vector_cache_size = '8GiB'")
        server.records(CREATE)
        queries = generated.chunk(CLUSTERS, 0)[: 2 * QUERIES].copy()
        both, spent = generated.fill(
            CLUSTERS, millions, queries, lambda *chunk: server.send(events(*chunk), "user_behavior")
        )
        data, fresh = both.first(QUERIES), replace(both, truth=both.truth[QUERIES:])
        spent += seconds(partial(server.records, "ADMIN COMPACT TABLE user_behavior"))
        yield f"Loading and compacting {millions} million rows", f"{spent / 60:.1f} minutes", ""
        create = f'CREATE INDEX i ON user_behavior (embedding) USING ANN PROPERTIES("nlist" = {NLIST})'
        spent = seconds(lambda: [server.records(it) for it in (create, "BUILD VECTOR INDEX ON user_behavior")])
        target = verdict("under 23 minutes", spent < PUBLISHED_BUILD_SECONDS)
        yield f"Building the index, with {NLIST:,} lists", f"{spent / 60:.1f} minutes", target

        client, requests = HearthClients(server.port), encoded(map(similar_users, range(QUERIES)))
        first = client.run(encoded([similar_users(2 * QUERIES)]), None)
        yield "The first query, which loads what the index cache lacks", f"{first.seconds:.1f} s", ""
        each = [client.run([request], None) for request in requests]
        times, recall = [it.seconds * 1e3 for it in each], Pass(0, [it.ids[0] for it in each]).recall(data)
        mean, p99 = statistics.fmean(times), statistics.quantiles(times, n=100)[98]
        is_met = mean <= PUBLISHED_QUERY_SECONDS * 100 and recall >= RECALL_TARGET
        width = str(server.records(f"EXPLAIN {similar_users(0)}")).split("nprobe=")[1].split()[0]
        result = f"mean {mean:.1f} ms, P99 {p99:.1f} ms (width {width}, recall {recall:.3f})"
        yield "The README's query, at the default width", result, verdict("32 ms at most", is_met)
        yield "Recall at one probe", f"{client.run(requests, 1).recall(data):.2f}", ""
        yield "The server's peak resident memory", f"{(server.peak_memory_bytes() or 0) / 1e9:.1f} GB", ""

        server.records("SET GLOBAL vector_cache_size = '2GiB'")
        short = client.run(encoded(map(similar_users, range(QUERIES, 2 * QUERIES))), None)
        result = f"mean {short.seconds / QUERIES * 1e3:.0f} ms (recall {short.recall(fresh):.3f})"
        yield "The same query, with an index cache of 2 GiB", result, ""


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--millions", type=int, default=100)
    room = int(shutil.disk_usage(tempfile.gettempdir()).free / DISK_BYTES_PER_MILLION)
    millions = min(parser.parse_args().millions, room)
    begin()
    print_table(rows(millions))


if __name__ == "__main__":
    main()
