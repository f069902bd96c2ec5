"""One client for every server, so that none is charged for a slower driver. It sends requests that are already
encoded, and decodes the replies after the clock has stopped."""

import selectors
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from corpus import Vectors
from timing import K, Pass
from wire import COM_QUERY, EOF, ERROR, Wire, error_text, packet


@dataclass(frozen=True)
class Protocol:
    is_whole: Callable[[bytes], bool]
    ids: Callable[[bytes], list[int]]
    """The first column of a reply."""


def exchange(sockets: Sequence[socket.socket], requests: Sequence[bytes], protocol: Protocol) -> Pass:
    """Each socket has one request in flight."""
    replies, waiting, is_whole = [b""] * len(requests), iter(range(len(requests))), protocol.is_whole
    start = time.perf_counter()
    if len(sockets) == 1:
        for number in waiting:
            replies[number] = ask(sockets[0], requests[number], is_whole)
    else:
        with selectors.DefaultSelector() as selector:
            asked = dict(zip(sockets, waiting, strict=False))
            for link, number in asked.items():
                selector.register(link, selectors.EVENT_READ, link)
                link.sendall(requests[number])
            while asked:
                for link in (key.data for key, _ in selector.select()):
                    replies[asked[link]] += receive(link)
                    if is_whole(replies[asked[link]]):
                        del asked[link]
                        if (following := next(waiting, None)) is not None:
                            asked[link] = following
                            link.sendall(requests[following])
    return Pass(time.perf_counter() - start, [protocol.ids(reply) for reply in replies])


def receive(link: socket.socket) -> bytes:
    if not (more := link.recv(1 << 16)):
        raise ConnectionError("the server closed the connection")
    return more


def ask(link: socket.socket, request: bytes, is_whole: Callable[[bytes], bool]) -> bytes:
    link.sendall(request)
    reply = receive(link)
    while not is_whole(reply):
        reply += receive(link)
    return reply


def payloads(reply: bytes) -> Iterator[bytes]:
    while reply:
        end = 4 + int.from_bytes(reply[:3], "little")
        yield reply[4:end]
        reply = reply[end:]


def is_whole_result(reply: bytes) -> bool:
    """It ends with a second EOF packet. The first has the number that follows those of the columns."""
    return reply[4] == ERROR or reply[-9:-6] == b"\5\0\0" and reply[-5] == EOF and reply[-6] > reply[4] + 2


def ids_in_result(reply: bytes) -> list[int]:
    if reply[4] == ERROR:
        raise RuntimeError(error_text(reply[4:]))
    return [int(row[1 : 1 + row[0]]) for row in list(payloads(reply))[reply[4] + 2 : -1]]


MYSQL = Protocol(is_whole_result, ids_in_result)


def encoded(statements: Iterable[str]) -> list[bytes]:
    return [packet(COM_QUERY + statement.encode()) for statement in statements]


def literal(vector: Vectors) -> str:
    return f"[{','.join(map(str, vector))}]"


def top_k(table: str, vector: Vectors, where: str = "") -> str:
    return f"SELECT id FROM {table} {where} ORDER BY vector_distance(embedding, {literal(vector)}) LIMIT {K}"


class HearthClients:
    def __init__(self, port: int, count: int = 1) -> None:
        self._wires = [Wire(port) for _ in range(count)]

    def run(self, requests: Sequence[bytes], nprobe: int | None, clients: int = 1) -> Pass:
        for wire in self._wires[:clients]:
            wire.send_query(f"SET ivf_nprobe = {nprobe or 'DEFAULT'}".encode())
            wire.read()
        return exchange([wire.socket for wire in self._wires[:clients]], requests, MYSQL)
