"""Measures session state beside Valkey with `appendfsync always`, and prints a Markdown table.

Needs `valkey-server` and `valkey-benchmark` on the PATH.
"""

import math
import multiprocessing
import os
import resource
import select
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import redis
from harness import PROGRAM, Row, begin, options, print_table, verdict
from nodes import HOST, Node, cluster, wait_until

SCRIPT = """local key = KEYS[1]
redis.call('HSET', key, 'step_counter', tonumber(ARGV[1]))
redis.call('HSET', key, 'last_update_time', tonumber(ARGV[2]))
return redis.call('HGETALL', key)"""
PASSES, REQUESTS, KEYS = 5, 200_000, 100_000
TOPICS, READERS, IDLE_SECONDS = 1_000_000, 10_000, 10
RATES, STAGE_SECONDS, LIVE_TOPICS, TICK_SECONDS = [1000, 2500, 5000, 7500, 10_000], 5, 100, 0.002
SCAN_ROWS = 5_000_000
MESSAGE_BYTES = 100
# Python allocates this much for each call, and the allocator would map a larger buffer from the kernel.
RECEIVE_BYTES = 1 << 16


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def valkey() -> Iterator[int]:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        command = ["valkey-server", "--bind", HOST, "--port", str(port), "--dir", directory, "--save", ""]
        durably = ["--appendonly", "yes", "--appendfsync", "always"]
        with subprocess.Popen(command + durably, stdout=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: answers(port))
                yield port
            finally:
                process.kill()


def rate(port: int, *command: str) -> float:
    options = ["-h", HOST, "-p", str(port), "-c", "50", "-n", str(REQUESTS), "-r", str(KEYS), "--csv"]
    last = subprocess.check_output(["valkey-benchmark", *options, *command], text=True).splitlines()[-1]
    return float(last.split('","')[1])


def rates() -> Iterator[Row]:
    with cluster(PROGRAM, 1, []) as nodes, valkey() as theirs:
        ports = [nodes.frontends[0].ports["redis"], theirs]
        for port in ports:
            sha = str(redis.Redis(HOST, port).script_load(SCRIPT))
            rate(port, "SET", "key:__rand_int__", "x" * MESSAGE_BYTES)
        for name, target, command in [
            ("The session script", 1.0, ["EVALSHA", sha, "1", "session:__rand_int__", "3", "1717023456"]),
            ("GET", 0.7, ["GET", "key:__rand_int__"]),
        ]:
            # They take turns, so that a busy machine slows them alike.
            passes = [[rate(port, *command) for port in ports] for _ in range(PASSES)]
            ours, peer = map(statistics.median, zip(*passes, strict=True))
            figure = f"{ours:,.0f}/s, Valkey {peer:,.0f}/s: {ours / peer:.2f}x"
            yield f"{name}, 50 connections", figure, verdict(f"{target}x", ours >= target * peer)


def status_bytes(node: Node, name: str) -> int:
    return int(Path(f"/proc/{node.process.pid}/status").read_text().split(f"{name}:")[1].split()[0]) * 1024


def cpu_seconds(node: Node) -> float:
    user, system = Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def idle_share(node: Node) -> float:
    before = cpu_seconds(node)
    time.sleep(IDLE_SECONDS)
    return (cpu_seconds(node) - before) / IDLE_SECONDS


def topics() -> Iterator[Row]:
    with cluster(PROGRAM, 1, []) as nodes, ExitStack() as sockets:
        [node] = nodes.frontends
        empty_share, address = idle_share(node), (HOST, node.ports["redis"])
        writer = sockets.enter_context(socket.create_connection(address))
        replies = writer.makefile("rb")
        for start in range(0, TOPICS, 1000):
            writer.sendall(
                b"".join(b"XADD topic:%d * m %s\r\n" % (n, b"x" * MESSAGE_BYTES) for n in range(start, start + 1000))
            )
            assert all(replies.readline().startswith(b"$") and replies.readline() for _ in range(1000))
        for topic in range(READERS):
            sockets.enter_context(socket.create_connection(address)).sendall(
                b"XREAD BLOCK 0 STREAMS topic:%d $\r\n" % topic
            )
        wait_until(lambda: redis.Redis(*address).info("clients")["total_blocking_keys"] == READERS)
        # The first wait lets a snapshot finish.
        share = [idle_share(node) for _ in range(2)][-1]
        held, peak = status_bytes(node, "VmRSS"), status_bytes(node, "VmHWM")
    measure = f"{TOPICS:,} topics of one message, {READERS:,} blocked readers"
    yield measure, f"{held / 1e6:,.0f} MB, and {peak / 1e6:,.0f} MB at the peak", verdict("1 GB", peak < 1e9)
    yield "The same, idle", f"{share:.1%} of a core, and {empty_share:.1%} when empty", verdict("none", share < 0.01)


class Ramp:
    """One thread writes on a schedule and follows every topic. A delay counts from when a message was due."""

    def __init__(self, ports: list[int]) -> None:
        self.poller = select.epoll()
        self.connections: dict[int, tuple[socket.socket, int | None, bytearray]] = {}
        self.writers = [self.connect(ports[n % len(ports)], None) for n in range(LIVE_TOPICS)]
        for topic in range(LIVE_TOPICS):
            # On another frontend than the topic's writer.
            self.follow(self.connect(ports[(topic + 1) % len(ports)], topic), topic, b"0")
        self.sent, self.errors = 0, 0
        self.delays: list[float] = []

    def connect(self, port: int, topic: int | None) -> socket.socket:
        connection = socket.create_connection((HOST, port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.poller.register(connection, select.EPOLLIN)
        self.connections[connection.fileno()] = connection, topic, bytearray()
        return connection

    def follow(self, reader: socket.socket, topic: int, last: bytes) -> None:
        reader.sendall(b"XREAD BLOCK 0 STREAMS live:%d %s\r\n" % (topic, last))

    def receive(self, seconds: float) -> None:
        for descriptor, _ in self.poller.poll(seconds):
            connection, topic, received = self.connections[descriptor]
            received += connection.recv(RECEIVE_BYTES)
            lines = bytes(received).split(b"\r\n")
            # A reply to XREAD has five lines, and then eight for each entry.
            if topic is None or lines[0].startswith(b"-"):
                self.errors += sum(line.startswith(b"-") for line in lines[:-1])
                received[:] = lines[-1]
            elif len(lines) > 5 and len(lines) == 6 + 8 * int(lines[4][1:]):
                now = time.perf_counter()
                self.delays += [now - float(due) for due in lines[12::8]]
                self.follow(connection, topic, lines[-7])
                received.clear()

    def stage(self, rate: int) -> list[float]:
        started, first, self.delays = time.perf_counter(), self.sent, []
        while len(self.delays) < rate * STAGE_SECONDS and time.perf_counter() < started + STAGE_SECONDS + 30:
            # Counted once, so that a client that is behind still reads. What is due on one topic leaves together.
            end = first + math.ceil(min(time.perf_counter() - started, STAGE_SECONDS) * rate)
            for number in range(self.sent, min(end, self.sent + LIVE_TOPICS)):
                topic, dues = (
                    number % LIVE_TOPICS,
                    (started + (n - first) / rate for n in range(number, end, LIVE_TOPICS)),
                )
                commands = (b"XADD live:%d * due %0*.6f\r\n" % (topic, MESSAGE_BYTES, due) for due in dues)
                self.writers[topic].sendall(b"".join(commands))
            self.sent = end
            self.receive(TICK_SECONDS)
        self.errors += rate * STAGE_SECONDS - len(self.delays)
        return self.delays


def ramp() -> Iterator[Row]:
    # The last stage alone logs more than this, so that each frontend takes a snapshot during it.
    os.environ["HEARTH_TUNING"] = "snapshot_log_bytes=6MiB"
    with cluster(PROGRAM, 3, [None]) as nodes, ExitStack() as stack:
        del os.environ["HEARTH_TUNING"]
        sql, scans = nodes.frontends[0].records, multiprocessing.Value("i", 0)
        sql(f"CREATE TABLE t AS SELECT value % 1000 AS kind, value AS price FROM generate_series(1, {SCAN_ROWS})")

        def analyse() -> None:
            while sql("SELECT kind, sum(price) FROM t GROUP BY kind"):
                scans.value += 1

        # A thread would hold Python's lock while it reads its rows, and that would count as delay.
        analyst = multiprocessing.get_context("fork").Process(target=analyse)
        analyst.start()
        stack.callback(analyst.kill)
        client = Ramp([node.ports["redis"] for node in nodes.frontends])
        for rate in RATES:
            scans_before, cpu_before = scans.value, time.process_time()
            cuts = statistics.quantiles(client.stage(rate), n=100)
            load = (time.process_time() - cpu_before) / STAGE_SECONDS
            figure = f"P50 {cuts[49] * 1e3:.1f} ms, P99 {cuts[98] * 1e3:.1f} ms, {client.errors} errors"
            figure += f", beside {scans.value - scans_before} scans; the client used {load:.0%} of a core"
            target = verdict("50 ms, no error", cuts[98] < 0.05 and not client.errors and analyst.is_alive())
            yield f"Delivery at {rate:,} messages a second, three frontends", figure, target


PARTS = {"rates": rates, "topics": topics, "ramp": ramp}


def main() -> None:
    arguments = options(__doc__, parts=PARTS).parse_args()
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * READERS, files_max), files_max))
    version = subprocess.check_output(["valkey-server", "--version"], text=True).split()[2].removeprefix("v=")
    begin(f"Valkey {version}")
    print_table(row for part in arguments.parts for row in PARTS[part]())


if __name__ == "__main__":
    main()
