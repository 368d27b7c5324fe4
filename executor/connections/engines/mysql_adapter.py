"""What PyMySQL has no public way to do. Its private names are used here and nowhere else."""

import contextlib
import socket
import ssl
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import CLIENT
from pymysql.protocol import FieldDescriptorPacket, MysqlPacket

from executor.core.config import config

_Base: Any = pymysql.connections.Connection  # Its stubs leave out the private names.
_RESET_CONNECTION = 0x1F
_EXTENDED_METADATA = 8  # With this capability of its own, MariaDB says which columns hold JSON.
_CAPABILITIES_END = 32  # MariaDB's capabilities are the last four bytes of these, at the start of a login.
_NAMES_IN_A_COLUMN = 6
_FIXED_COLUMN_BYTES = 13
_JSON_FORMAT = b"\x01\x04json"


class RowTooLargeError(Exception):
    """The server began to send a row of more bytes than may be read."""


class Column(NamedTuple):
    name: str
    type_code: int
    is_binary: bool
    is_marked_json: bool
    is_stored: bool  # It comes straight from a table, and not from an expression.
    length: int


class _ColumnPacket(FieldDescriptorPacket):
    """Takes out MariaDB's extended metadata, which lies between a column's names and its type."""

    def __init__(self, data: bytes, encoding: str) -> None:
        self.is_marked_json = False
        if not data.startswith(b"\xff"):  # That would be an error.
            names: Any = MysqlPacket(data, encoding)
            for _ in range(_NAMES_IN_A_COLUMN):
                names.read_length_coded_string()
            rest = names.read_all()
            self.is_marked_json = _JSON_FORMAT in rest[:-_FIXED_COLUMN_BYTES]
            data = data[: -len(rest)] + rest[-_FIXED_COLUMN_BYTES:]
        super().__init__(data, encoding)


class Client(_Base):  # type: ignore[misc]
    """A connection that gives each value as the server's bytes, and reads rows one at a time."""

    def __init__(self, tls: ssl.SSLContext | None, *, requires_tls: bool, **options: Any) -> None:
        self._tls = tls
        self._packet_bytes = 0
        self._login_packets = 0
        super().__init__(
            ssl=tls if requires_tls else None,
            ssl_disabled=tls is None,
            charset="utf8mb4",
            use_unicode=False,
            conv={},
            autocommit=None,
            local_infile=False,
            client_flag=CLIENT.FOUND_ROWS,  # An UPDATE counts the rows that it matches, as on the other engines.
            program_name="toolcrib",
            defer_connect=True,
            **options,
        )

    def log_in(self, connected: socket.socket) -> None:
        self._secure = connected.family == socket.AF_UNIX
        self.connect(connected)

    def run(self, statement: str) -> None:
        """Sends one statement. Any rows must then be read with `next_row`, or the client be closed."""
        self.query(statement, unbuffered=True)

    def next_row(self) -> tuple[bytes | None, ...] | None:
        row: tuple[bytes | None, ...] | None = self._result._read_rowdata_packet_unbuffered()
        return row

    @property
    def has_unread_rows(self) -> bool:
        return bool(self._result and self._result.unbuffered_active)

    @property
    def columns(self) -> list[Column]:
        return [
            Column(
                name=field.name,
                type_code=field.type_code,
                is_binary=field.charsetnr == 63,
                is_marked_json=field.is_marked_json,
                is_stored=bool(field.org_table),
                length=field.length,
            )
            for field in getattr(self._result, "fields", ())
        ]

    @property
    def has_warnings(self) -> bool:
        """Rows that end in an error, as those of a stopped query do, come without a count of warnings."""
        return bool(self._result.warning_count or (self.columns and self._result.connection))

    @property
    def summary(self) -> bytes:
        """The server's text about the last statement, such as "Records: 3  Duplicates: 1  Warnings: 0"."""
        return self._result.message or b""

    def reset(self) -> None:
        """Has the server roll back, and drop the session's variables, locks, statements and settings."""
        self._execute_command(_RESET_CONNECTION, b"")
        self._read_ok_packet()

    def close(self) -> None:
        if self._result:
            self._result.unbuffered_active = False  # Otherwise PyMySQL reads all the rows that are left.
        with contextlib.suppress(pymysql.Error):
            super().close()

    def write_packet(self, payload: bytes) -> None:
        # A login is one packet, or two if the first asks for TLS. Only MariaDB leaves this flag unset.
        is_login = self._login_packets < (2 if isinstance(self._sock, ssl.SSLSocket) else 1)
        self._login_packets += 1
        if is_login and not self.server_capabilities & CLIENT.LONG_PASSWORD:
            login = bytearray(payload)
            login[0] &= ~CLIENT.LONG_PASSWORD
            login[_CAPABILITIES_END - 4] = _EXTENDED_METADATA
            payload = bytes(login)
        super().write_packet(payload)

    def _create_ssl_ctx(self, _options: Any) -> ssl.SSLContext | None:
        return self._tls  # PyMySQL's own would load the system's authorities for each session.

    def _read_packet(self, packet_type: type = MysqlPacket) -> Any:
        self._packet_bytes = 0
        return super()._read_packet(_ColumnPacket if packet_type is FieldDescriptorPacket else packet_type)

    def _read_bytes(self, num_bytes: int) -> Any:
        # PyMySQL would take in a whole row, of up to a gigabyte, before it could be refused.
        self._packet_bytes += num_bytes
        if self._packet_bytes > config.max_upstream_bytes:
            self._force_close()
            raise RowTooLargeError
        return super()._read_bytes(num_bytes)
