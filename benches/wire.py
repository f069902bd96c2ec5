"""Just enough of MySQL's protocol to keep the client's own work out of a measurement. PyMySQL does the logging in."""

import socket
import struct

import pymysql
from nodes import HOST

COM_QUERY, COM_STMT_PREPARE, COM_STMT_EXECUTE = b"\x03", b"\x16", b"\x17"
OK, EOF, ERROR = 0x00, 0xFE, 0xFF
LONGLONG = 8


def connect(port: int) -> "pymysql.Connection[pymysql.cursors.Cursor]":
    return pymysql.connect(host=HOST, port=port, user="root", database="default", autocommit=True, ssl_disabled=True)


def packet(payload: bytes) -> bytes:
    """The first packet of a command, whose sequence number is 0."""
    return len(payload).to_bytes(4, "little") + payload


def error_text(payload: bytes) -> str:
    return f"error {int.from_bytes(payload[1:3], 'little')}: {payload[9:].decode()}"


def affected_rows(ok: bytes) -> int:
    width = {0xFC: 2, 0xFD: 3, 0xFE: 8}.get(ok[1])
    return ok[1] if width is None else int.from_bytes(ok[2 : 2 + width], "little")


def binary_row(number: int, text: str) -> bytes:
    """How a prepared statement returns a BIGINT and a short string."""
    return struct.pack("<xxqB", number, len(text)) + text.encode()


class Wire:
    """A connection with one command at a time."""

    def __init__(self, port: int) -> None:
        self._connection = connect(port)
        self.socket: socket.socket = self._connection._sock  # type: ignore[attr-defined]
        self._received = b""

    def close(self) -> None:
        self._connection.close()

    def send_query(self, sql: bytes) -> None:
        self.socket.sendall(packet(COM_QUERY + sql))

    def read(self) -> bytes:
        """The payload of the next packet."""
        while len(self._received) < (end := 4 + int.from_bytes(self._received[:3], "little")):
            if not (more := self.socket.recv(4096)):
                raise ConnectionError("the server closed the connection")
            self._received += more
        payload, self._received = self._received[4:end], self._received[end:]
        return payload

    def _read_list(self) -> list[bytes]:
        payloads = []
        while (payload := self.read())[0] != EOF:
            if payload[0] == ERROR:
                raise RuntimeError(error_text(payload))
            payloads.append(payload)
        return payloads

    def prepare(self, sql: str) -> int:
        """Prepares a query that has one parameter, and returns its id."""
        self.socket.sendall(packet(COM_STMT_PREPARE + sql.encode()))
        header, _parameter = self._read_list()
        _columns = self._read_list()
        return int.from_bytes(header[1:5], "little")

    def execute(self, statement: int, parameter: int) -> list[bytes]:
        """The rows, undecoded."""
        self.socket.sendall(packet(COM_STMT_EXECUTE + struct.pack("<IxIxBHq", statement, 1, 1, LONGLONG, parameter)))
        _columns = self._read_list()
        return self._read_list()
