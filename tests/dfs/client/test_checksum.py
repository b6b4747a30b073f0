"""A file's checksum is the CRC32C of its bytes, however they are stored."""

import pytest
from crc32c import crc32c
from msgspec.structs import replace

from dfs.client.checksum import file_checksum
from dfs.protocol.channels import Channel
from dfs.protocol.greeting import Hello
from dfs.protocol.messages.chunks import ReadReplicaJournal
from tests.support import KIB, MIB, noise


@pytest.mark.parametrize(
    ("size", "chunk_size"), [(0, MIB), (9, MIB), (64 * KIB, MIB), (MIB + 5, 100_000), (9000, KIB)]
)
def test_it_does_not_depend_on_the_chunks_and_moves_no_data(
    fs, root, size, chunk_size, monkeypatch
):
    fs.write_bytes(f"{root}/a", data := noise(size), chunk_size=chunk_size)
    asked, call = set(), Channel.call
    monkeypatch.setattr(
        Channel, "call", lambda channel, request: asked.add(type(request)) or call(channel, request)
    )
    assert fs.checksum(f"{root}/a") == crc32c(data)
    assert asked - {Hello} == ({ReadReplicaJournal} if size else set())


def test_it_is_of_the_file_as_it_was_located(fs, root):
    fs.record_append(f"{root}/log", first := noise(70 * KIB))
    layout = fs.locate(f"{root}/log")
    fs.record_append(f"{root}/log", b"more")
    assert fs.run(file_checksum(fs.client, layout)) == crc32c(first)
    assert fs.checksum(f"{root}/log") == crc32c(first + b"more")
    layout.chunks[0] = replace(layout.chunks[0], replicas=[])  # As if they had all moved.
    assert fs.run(file_checksum(fs.client, layout)) == crc32c(first)
