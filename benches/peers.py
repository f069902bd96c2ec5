"""Measures searches through SQL beside pgvector and LanceDB: alone, from 16 clients, and with filters."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import charts
import corpus
import lancedb_side
import numpy as np
import pgvector_side
import pyarrow as pa
from corpus import NLISTS, REAL, DataSet, Ids
from exchange import HearthClients, encoded, top_k
from harness import PROGRAM, begin, lead, options, print_table
from lancedb_side import Lance
from pgvector_side import EF_MAX, Postgres, execution
from sql_side import Connection, launch
from timing import K, Pass, Search, Timing, curve, fastest, timed

CLIENTS = 16
QUERIES = 500
FILTERED_QUERIES = 100
PASSES = 5
GROUPS = {"half": 2, "twentieth": 20, "thousandth": 1000}
"""Columns of random numbers, with how many values each has."""

Variants = dict[str, tuple[Callable[..., Pass], int]]
Choice = tuple[str, Search, int]
"""A variant, its search and its width."""


class Engines:
    """All three, with one data set."""

    def __init__(self, data: DataSet, server: Connection, postgres: Postgres) -> None:
        rng = np.random.default_rng(1)
        self.groups = {name: rng.integers(count, size=len(data.base)) for name, count in GROUPS.items()}
        self._nlist, self._postgres = NLISTS[data.name], postgres
        postgres.load(data, self.groups)
        self._lance = {kind: Lance(data, self.groups, kind) for kind in ("IVF_HNSW_SQ", "IVF_SQ")}
        server.records(
            f"CREATE TABLE t (id BIGINT, {''.join(f'{name} INT, ' for name in GROUPS)}embedding FLOAT ARRAY)"
            ' DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1 PROPERTIES("vector_index_type" = "IVF_FLAT",'
            f' "vector_index_params" = "nlist={self._nlist}")'
        )
        rows = {"id": np.arange(len(data.base)), **self.groups, "embedding": corpus.as_column(data.base)}
        server.send(pa.table(rows))
        server.records("ADMIN COMPACT TABLE t")
        server.records("BUILD VECTOR INDEX ON t")
        self._hearth = HearthClients(server.port, CLIENTS)

    def variants(self, data: DataSet, column: str | None, values: list[int | None]) -> dict[str, Variants]:
        """Each query has its own value for the filter."""
        filters = [column and f"{column} = {value}" for value in values]
        wheres = [f"WHERE {it}" if it else "" for it in filters]
        ours = encoded(top_k("t", query, where) for query, where in zip(data.queries, wheres, strict=True))
        executions = [execution(query, value) for query, value in zip(data.queries, values, strict=True)]
        postgres = partial(self._postgres.search, data.name, column, executions)
        rows = len(data.base) / GROUPS[column] if column else len(data.base)
        exact: Variants = {"B-tree": (lambda _: postgres(None), 1)} if rows < 10_000 else {}
        return {
            "Hearth": {"": (partial(self._hearth.run, ours), self._nlist)},
            "pgvector": exact | ({"HNSW": (postgres, EF_MAX)} if rows > len(data.base) / 100 else {}),
            "LanceDB": {kind: (partial(it.search, filters), it.widest) for kind, it in self._lance.items()},
        }


def among_groups(data: DataSet, group: Ids, values: list[int]) -> DataSet:
    """With each query's true neighbours among the rows of its group."""
    truth = np.empty((len(values), K), np.int64)
    for value in set(values):
        ids, queries = np.flatnonzero(group == value), np.equal(values, value)
        truth[queries] = ids[corpus.nearest(data.base[ids], data.queries[queries], K)]
    return replace(data, truth=truth)


def cell(variant: str, timing: Timing) -> str:
    return f"{timing.seconds_per_query * 1e6:,.0f} µs ({variant}{', ' * bool(variant)}{timing.recall:.3f})"


def throughput(search: Callable[..., Pass], width: int, data: DataSet) -> float:
    return len(data.queries) / statistics.median(search(width, CLIENTS).seconds for _ in range(PASSES))


def race(data: DataSet, variants: dict[str, Variants]) -> tuple[list[Choice], list[Timing]]:
    best = [fastest(own, data) for own in variants.values()]
    return best, timed([(search, width) for _, search, width in best], data, PASSES)


def with_new_values(
    data: DataSet, engines: Engines, column: str, values: Ids, best: list[Choice]
) -> list[list[Timing]]:
    """The first use of values, and the second. Each pass has a row of `values`, which no engine has been asked for."""
    rounds = []
    for own in values.tolist():
        among = among_groups(data, engines.groups[column], own)
        variants = zip(engines.variants(among, column, own).values(), best, strict=True)
        runs = [(ways[variant][0], width) for ways, (variant, _, width) in variants]
        rounds.append([timed(runs, among, 1) for _ in range(2)])
    return [[typical(own) for own in zip(*use, strict=True)] for use in zip(*rounds, strict=True)]


def typical(timings: Sequence[Timing]) -> Timing:
    seconds = statistics.median(it.seconds_per_query for it in timings)
    return Timing(timings[0].nprobe, statistics.fmean(it.recall for it in timings), seconds)


def cells(best: list[Choice], timings: list[Timing]) -> list[str]:
    return [cell(variant, timing) for (variant, *_), timing in zip(best, timings, strict=True)]


def filtered_row(name: str, best: list[Choice], timings: list[Timing]) -> tuple[str, ...]:
    ours, *theirs = (timing.seconds_per_query for timing in timings)
    return "", name, *cells(best, timings), lead(ours, min(theirs), 2)


def filtered_rows(data: DataSet, engines: Engines, column: str) -> Iterator[tuple[str, ...]]:
    count, shape = GROUPS[column], (1 + PASSES, len(data.queries))
    has_enough = count >= shape[0] * shape[1]
    values = np.random.default_rng(2).choice(count, shape, replace=not has_enough)
    among = among_groups(data, engines.groups[column], values[0].tolist())
    first = engines.variants(among.first(1), column, values[0, :1].tolist())["Hearth"][""][0](None)
    best, timings = race(among, engines.variants(among, column, values[0].tolist()))
    yield filtered_row(f"A filter that keeps {100 / count:g}%", best, timings)
    if has_enough:
        new, again = with_new_values(data, engines, column, values[1:], best)
        yield filtered_row("The same, with new values", best, new)
        yield filtered_row("Those values' second use", best, again)
        yield "", "The first search by that column", f"{first.seconds * 1e6:,.0f} µs", "", "", ""


def rows_of(whole: DataSet, engines: Engines, curves: dict[str, charts.Curves]) -> Iterator[tuple[str, ...]]:
    data = whole.first(QUERIES)
    variants = engines.variants(data, None, [None] * QUERIES)
    best, timings = race(data, variants)
    ours, postgres, lance = (timing.seconds_per_query for timing in timings)
    yield f"`{data.name}`", "One client", *cells(best, timings), f"{lead(ours, postgres, 2)}; {lead(ours, lance, 5)}"
    runs = [(search, width) for _, search, width in best]
    rates = [throughput(search, width, data) for search, width in runs]
    leads = f"{lead(1 / rates[0], 1 / rates[1], 2)}; {lead(1 / rates[0], 1 / rates[2], 5)}"
    yield "", f"{CLIENTS} clients", *(f"{rate:,.0f} a second" for rate in rates), leads
    curves[data.name] = {name: curve(*run, data, EF_MAX) for name, run in zip(variants, runs, strict=True)}
    for column in GROUPS:
        yield from filtered_rows(whole.first(FILTERED_QUERIES), engines, column)


def main() -> None:
    names = options(__doc__, sets=REAL).parse_args().sets
    curves: dict[str, charts.Curves] = {}

    def rows(data: DataSet) -> Iterator[tuple[str, ...]]:
        with launch(PROGRAM) as (pid, ports):
            yield from rows_of(data, Engines(data, Connection(pid, ports["mysql"], ports["http"]), postgres), curves)

    with pgvector_side.serve(CLIENTS) as postgres:
        begin(postgres.version, f"LanceDB {lancedb_side.VERSION}")
        header = ["Set", "Measure", "Hearth (recall)", "pgvector", "LanceDB", "Hearth's lead"]
        print_table((row for name in names for row in rows(corpus.load(name))), *header)
    charts.draw("peers", curves)


if __name__ == "__main__":
    main()
