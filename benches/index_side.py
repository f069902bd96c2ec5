"""The `index` crate without the server, driven through index/examples/measure.rs."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from corpus import DataSet
from harness import MEASURE
from timing import BUILD_THREADS, Pass


class HearthIndex:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process
        built = self._reply()
        self.build_seconds: float = built["seconds"]
        self.memory_bytes: int = built["bytes"]
        self.kernel: str = built["kernel"]

    def search(self, nprobe: int) -> Pass:
        reply = self._ask(str(nprobe))
        return Pass(reply["seconds"], reply["ids"])

    def bandwidth(self, nprobe: int) -> tuple[float, float]:
        """Bytes a second on one thread: of the codes that searches at this width scan, and of a plain read."""
        reply = self._ask(str(nprobe))
        return reply["scanned_bytes"] / reply["seconds"], self._ask("memory")["bytes_per_second"]

    def _ask(self, line: str) -> Any:
        print(line, file=self._process.stdin, flush=True)
        return self._reply()

    def _reply(self) -> Any:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"measure ended with status {self._process.wait()}")
        return json.loads(line)


@contextmanager
def hearth_index(data: DataSet, nlist: int) -> Iterator[HearthIndex]:
    with tempfile.TemporaryDirectory() as scratch:
        base, queries = f"{scratch}/base", f"{scratch}/queries"
        data.base.tofile(base)
        data.queries.tofile(queries)
        command = [str(MEASURE), base, queries, str(data.base.shape[1]), str(nlist)]
        environment = {**os.environ, "RAYON_NUM_THREADS": str(BUILD_THREADS)}
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True) as process:
            yield HearthIndex(process)
