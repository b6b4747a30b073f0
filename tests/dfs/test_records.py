import io

import pytest

from dfs.protocol.errors import Damaged
from dfs.protocol.records import read_record, record_header

RECORD = bytes.fromhex("00000009 e3069283") + b"123456789"  # The check value of CRC32C.


def test_a_series_of_records_is_read_to_its_end():
    read = io.BytesIO(RECORD + record_header(b"more") + b"more").read
    assert [read_record(read) for _ in range(3)] == [b"123456789", b"more", None]


def test_every_cut_every_flipped_byte_and_a_run_of_zeros_is_damage():
    cuts = [RECORD[:length] for length in range(1, len(RECORD))]
    flips = [RECORD[:at] + bytes([RECORD[at] ^ 1]) + RECORD[at + 1 :] for at in range(len(RECORD))]
    for data in (*cuts, *flips, bytes(16)):
        with pytest.raises(Damaged):
            read_record(io.BytesIO(data).read)
