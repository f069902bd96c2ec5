"""A SeaweedFS of our own, behind a proxy that makes it seem far away."""

import asyncio
import json
import random
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nodes import HOST, wait_until
from pyarrow import fs

PORT = 18333
ACCESS_KEY, SECRET_KEY = "bench", "a-secret-of-the-benchmark"
DELAY_SECONDS = 0.02
QUIET_SECONDS = 0.3


class Proxy:
    """Delays each request. In lockstep it holds range requests until no more come, and so counts their rounds."""

    def __init__(self, store_host: str) -> None:
        self.is_lockstep = False
        self.rounds = 0
        self._store_host = store_host
        self._held: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._connect, HOST, 0, backlog=1024))
        self.port: int = server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def resource(self, name: str) -> str:
        return (
            f"CREATE RESOURCE {name} PROPERTIES('type' = 's3', 's3.endpoint' = 'http://{HOST}:{self.port}', "
            f"'s3.bucket' = 'lake', 's3.access_key' = '{ACCESS_KEY}', 's3.secret_key' = '{SECRET_KEY}')"
        )

    def _release(self) -> None:
        self.rounds += 1
        while self._held:
            self._held.pop().set_result(None)

    async def _hold(self, request: bytes) -> None:
        if self.is_lockstep and b"\r\nrange:" in request:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(QUIET_SECONDS, self._release)
            self._held.append(self._loop.create_future())
            await self._held[-1]
        elif request.startswith((b"GET /", b"PUT /", b"POST /", b"DELETE /")):
            await asyncio.sleep(DELAY_SECONDS)

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delays: bool) -> None:
        with suppress(ConnectionError):
            while chunk := await reader.read(1 << 20):
                if delays:
                    await self._hold(chunk)
                writer.write(chunk)
                await writer.drain()
        writer.close()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection(self._store_host, PORT)
        await asyncio.gather(self._copy(reader, requests, delays=True), self._copy(replies, writer, delays=False))


@contextmanager
def far_store() -> Iterator[Proxy]:
    host = f"127.{random.randrange(1, 255)}.{random.randrange(256)}.1"
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    store = fs.S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        endpoint_override=f"http://{host}:{PORT}",
        region="us-east-1",
        allow_bucket_creation=True,
    )

    def is_ready() -> bool:
        with suppress(OSError):
            store.create_dir("lake")
            store.open_output_stream("lake/ready").close()
            return True
        return False

    with tempfile.TemporaryDirectory() as directory:
        identities = Path(directory, "s3.json")
        identities.write_text(
            json.dumps({"identities": [{"name": "bench", "credentials": keys, "actions": ["Admin"]}]})
        )
        flags = f"-ip={host} -ip.bind={host} -s3 -s3.port={PORT} -s3.ip.bind={host} -s3.port.iceberg=0 -volume.max=30"
        flags += " -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.minFreeSpace=0"
        command = ["weed", "server", f"-dir={directory}", f"-s3.config={identities}", *flags.split()]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as weed:
            try:
                wait_until(is_ready)
                yield Proxy(host)
            finally:
                weed.kill()
