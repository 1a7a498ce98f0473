"""Reads records directly from the leaf pages of a damaged SQLite file.

SQL cannot reach a leaf once an interior page above it, or the schema, is lost, and Python's
sqlite3 module has no recovery interface. Format: https://www.sqlite.org/fileformat2.html
"""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

PAGE_BYTES = 4096
_TABLE_LEAF = 0x0D
_WAL_HEADER_BYTES, _WAL_FRAME_HEADER_BYTES = 32, 24
_POINTER_MAP_ENTRY_BYTES = 5
_FREE_AND_OVERFLOW_TYPES = (b"\x02", b"\x03", b"\x04")
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}

type Value = int | float | str | bytes | None


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Returns the variable-length integer at `offset`, and the offset that follows it."""
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[offset + 8], offset + 9


def _decode_record(payload: bytes) -> list[Value]:
    header_bytes, header_offset = _read_varint(payload, 0)
    offset = header_bytes
    values: list[Value] = []
    while header_offset < header_bytes:
        serial_type, header_offset = _read_varint(payload, header_offset)
        size_bytes = 0
        if serial_type in _CONSTANTS:
            values.append(_CONSTANTS[serial_type])
        elif serial_type in _INTEGER_BYTES:
            size_bytes = _INTEGER_BYTES[serial_type]
            values.append(int.from_bytes(payload[offset : offset + size_bytes], signed=True))
        elif serial_type == 7:
            size_bytes = 8
            values.append(struct.unpack_from(">d", payload, offset)[0])
        else:
            size_bytes = (serial_type - 12) // 2
            data = payload[offset : offset + size_bytes]
            values.append(data.decode() if serial_type % 2 else data)
        offset += size_bytes
    if offset != len(payload):
        raise ValueError("the record's header does not match its length")
    return values


class PageReader:
    """Never open a live database with it: closing a file drops the process's POSIX locks on it."""

    def __init__(self, path: Path) -> None:
        self._files = ExitStack()
        self._file = self._files.enter_context(path.open("rb"))
        self.page_count = -(-path.stat().st_size // PAGE_BYTES)
        self._wal_offsets: dict[int, int] = {}
        with suppress(FileNotFoundError):
            self._wal = self._files.enter_context(path.with_name(f"{path.name}-wal").open("rb"))
            self._index_wal(self._wal)

    def close(self) -> None:
        self._files.close()

    def read_records(self, page_number: int) -> Iterator[list[Value]]:
        """Yields the intact records of a table leaf page, and nothing for any other page."""
        if page_number < 3 or self._read_page_type(page_number) in _FREE_AND_OVERFLOW_TYPES:
            return
        page = self._read_page(page_number)
        if len(page) < PAGE_BYTES or page[0] != _TABLE_LEAF:
            return
        cell_count = min(int.from_bytes(page[3:5]), (PAGE_BYTES - 8) // 2)
        for cell_offset in struct.unpack_from(f">{cell_count}H", page, 8):
            try:
                record = _decode_record(self._read_payload(page, cell_offset))
            except ValueError, IndexError, struct.error:
                continue
            yield record

    def _index_wal(self, wal: BinaryIO) -> None:
        """Finds the newest committed version of each page in the write-ahead log."""
        salt = wal.read(_WAL_HEADER_BYTES)[16:24]
        uncommitted_offsets = {}
        while len(header := wal.read(_WAL_FRAME_HEADER_BYTES)) == _WAL_FRAME_HEADER_BYTES:
            page_number, committed_page_count, frame_salt = struct.unpack_from(">II8s", header)
            if frame_salt != salt:
                return
            uncommitted_offsets[page_number] = wal.tell()
            wal.seek(PAGE_BYTES, os.SEEK_CUR)
            if committed_page_count:
                self._wal_offsets |= uncommitted_offsets
                uncommitted_offsets.clear()
                self.page_count = min(
                    committed_page_count, max(self.page_count, *self._wal_offsets)
                )

    def _read_page(self, page_number: int) -> bytes:
        """Returns fewer than PAGE_BYTES for a page that is missing or on a bad sector."""
        with suppress(OSError):
            if page_number in self._wal_offsets:
                return os.pread(self._wal.fileno(), PAGE_BYTES, self._wal_offsets[page_number])
            return os.pread(self._file.fileno(), PAGE_BYTES, (page_number - 1) * PAGE_BYTES)
        return b""

    def _read_page_type(self, page_number: int) -> bytes:
        """Looks the page up in the pointer map, so that deleted rows on free pages stay deleted."""
        index = (page_number - 2) % (PAGE_BYTES // _POINTER_MAP_ENTRY_BYTES + 1)
        offset = (index - 1) * _POINTER_MAP_ENTRY_BYTES
        return self._read_page(page_number - index)[offset : offset + 1]

    def _read_payload(self, page: bytes, cell_offset: int) -> bytes:
        payload_bytes, offset = _read_varint(page, cell_offset)
        _, offset = _read_varint(page, offset)  # the rowid
        max_local_bytes = PAGE_BYTES - 35
        if payload_bytes <= max_local_bytes:
            return page[offset : offset + payload_bytes]

        min_local_bytes = (PAGE_BYTES - 12) * 32 // 255 - 23
        local_bytes = min_local_bytes + (payload_bytes - min_local_bytes) % (PAGE_BYTES - 4)
        if local_bytes > max_local_bytes:
            local_bytes = min_local_bytes
        payload = bytearray(page[offset : offset + local_bytes])
        [next_page_number] = struct.unpack_from(">I", page, offset + local_bytes)
        visited_page_numbers = {0}
        while len(payload) < payload_bytes:
            overflow_page = self._read_page(next_page_number)
            if next_page_number in visited_page_numbers or len(overflow_page) < PAGE_BYTES:
                raise ValueError("the overflow chain is broken")
            visited_page_numbers.add(next_page_number)
            next_page_number = int.from_bytes(overflow_page[:4])
            payload += overflow_page[4:]
        return bytes(payload[:payload_bytes])
