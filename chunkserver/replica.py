"""One replica on disk: a plain file of its bytes, and a journal of its history.

Committed bytes never change. A mutation writes past the end of the data, syncs that, and only
then adds a journal entry that vouches for it. A power cut can therefore leave bytes that no entry
covers, which are ignored, but never harms what was acknowledged.

Every function here blocks, and runs inside `Disk.run`. docs/formats.md gives the layout.
"""

import errno
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from dfs.protocol import checksums, journal
from dfs.protocol.errors import Damaged, DfsError
from dfs.protocol.events import handle_name
from dfs.protocol.messages.chunks import (
    FIRST_VERSION,
    REPLICA_FOLDER,
    UNREADABLE_VERSION,
    JournalEntry,
    ReplicaState,
    SmallChunk,
    replica_file,
)
from dfs.protocol.ports import Disk, File
from dfs.protocol.requests import encode

_VERIFY_BYTES = 1 << 20
_ENTRIES = msgspec.msgpack.Decoder(JournalEntry)
# Errors that say nothing about the file that was asked for.
_NOT_DAMAGE = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EROFS),
    *(errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN, errno.EINTR),
}


@dataclass(slots=True)
class Replica:
    handle: int
    version: int = UNREADABLE_VERSION
    length: int = 0
    checksums: bytes = b""
    journal_bytes: int = 0
    records: int = 0
    damaged: bool = False  # Forgotten at a restart, and then found again.
    loaded_version: int = (
        UNREADABLE_VERSION  # What it had when this process started. See `Testimony`.
    )
    stopped_version: int = UNREADABLE_VERSION  # It takes no more records under this one.
    serial: int = 0  # Of the last mutation applied in this version.
    led: bool = False  # This server has been primary for this version, and cannot be again.

    def state(self) -> ReplicaState:
        return ReplicaState(self.handle, self.version, self.length, self.damaged)

    def advance(self, entry: JournalEntry) -> None:
        settled = checksums.covering(self.checksums, 0, checksums.block_start(self.length))
        self.checksums = settled + entry.checksums
        self.version, self.length = entry.version, entry.length
        self.records += len(entry.records)


class Staged(NamedTuple):
    """A file that is not yet part of a replica. It stays open until it is synced, since the kernel
    may forget that a write has failed once nobody has the file open."""

    name: str
    file: File


@contextmanager
def blaming_the_file() -> Iterator[None]:
    """An error that one old file gives is that file's damage, and no verdict on the disk."""
    try:
        yield
    except OSError as error:
        if is_damage(error) and not isinstance(error, DfsError):
            raise Damaged(f"its replica cannot be changed ({error.strerror})") from None
        raise


def journal_file(handle: int) -> str:
    return f"{REPLICA_FOLDER}/{handle_name(handle)}.journal"


def load(disk: Disk, handle: int) -> tuple[Replica, list[tuple[str, int]]]:
    """Replay a journal into a replica and its records. Without a sound one it is unreadable."""
    try:
        with closing(disk.open(journal_file(handle))) as file:
            contents = journal.read_records(file.read(0, file.size()))
    except OSError as error:
        if not is_damage(error):
            raise
        return Replica(handle, damaged=True), []
    if contents.damaged or len(contents.records) < 2 or contents.records[0] != handle.to_bytes(8):
        return Replica(handle, damaged=True), []
    replica = Replica(handle, journal_bytes=contents.length)
    records = []
    for entry in map(_ENTRIES.decode, contents.records[1:]):
        replica.advance(entry)
        records += entry.records
    replica.loaded_version = replica.version
    replica.damaged = size_of(disk, replica_file(handle)) < replica.length
    return replica, records


def install(
    disk: Disk, staged: Staged, handle: int, entry: JournalEntry, replacing: bool
) -> Replica:
    """Turn a staged file into the replica, without copying it."""
    return _install(disk, {handle: (staged, entry)}, replacing)[0]


def create(disk: Disk, prefix: str, chunks: list[SmallChunk], at_once: int) -> list[Replica]:
    """Make many new replicas, staging them under names that begin with `prefix`.

    Each holds two files open until it is synced, so they are made `at_once` at a time.
    """
    try:
        groups = (chunks[start : start + at_once] for start in range(0, len(chunks), at_once))
        return [replica for group in groups for replica in _create(disk, prefix, group)]
    except OSError:  # Those that were in place would be known to nobody.
        for chunk in chunks:
            remove(disk, chunk.handle)
        raise


def _create(disk: Disk, prefix: str, chunks: list[SmallChunk]) -> list[Replica]:
    with ExitStack() as files:
        arrivals = {}
        for chunk in chunks:
            staged = files.enter_context(_staging(disk, f"{prefix}-{chunk.handle}", chunk.data))
            entry = JournalEntry(FIRST_VERSION, len(chunk.data), chunk.checksums, [])
            arrivals[chunk.handle] = staged, entry
        return _install(disk, arrivals, replacing=False)


@blaming_the_file()
def set_aside(disk: Disk, handle: int, new_handle: int, entry: JournalEntry, draft: str) -> Replica:
    """Give a replica's bytes another handle. At every step they have a journal beside them."""
    records = _first_records(new_handle, entry)
    with _staging(disk, draft, records) as history:
        history.file.sync()
        disk.rename(draft, journal_file(new_handle))
    disk.sync_folder(REPLICA_FOLDER)
    disk.rename(replica_file(handle), replica_file(new_handle))
    disk.sync_folder(REPLICA_FOLDER)
    disk.remove(journal_file(handle))
    return load(disk, new_handle)[0]


def checksums_of(disk: Disk, handle: int, length: int) -> bytes:
    """Of the bytes as they are now, for a replica whose journal is lost."""
    with closing(open_existing(disk, replica_file(handle))) as file:
        starts = range(0, length, _VERIFY_BYTES)
        pieces = (file.read(start, min(_VERIFY_BYTES, length - start)) for start in starts)
        return b"".join(map(checksums.block_checksums, pieces))


def _first_records(handle: int, entry: JournalEntry) -> bytes:
    return b"".join(map(journal.encode_record, (handle.to_bytes(8), encode(entry))))


def _install(
    disk: Disk, arrivals: dict[int, tuple[Staged, JournalEntry]], replacing: bool
) -> list[Replica]:
    """Write all, then sync all, then rename all: so the disk gets its work together."""
    replicas, pairs = [], []
    with ExitStack() as files:
        for handle, (data, entry) in arrivals.items():
            records = _first_records(handle, entry)
            history = files.enter_context(_staging(disk, f"{data.name}.journal", records))
            pairs.append((data, history))
            replicas.append(replica := Replica(handle, journal_bytes=len(records)))
            replica.advance(entry)
        for data, history in pairs:
            data.file.sync()
            history.file.sync()
        for handle, (data, history) in zip(arrivals, pairs, strict=True):
            disk.rename(data.name, replica_file(handle))
            if replacing:  # The old journal is true of the new bytes, but not the other way round.
                disk.sync_folder(REPLICA_FOLDER)
            disk.rename(history.name, journal_file(handle))
    disk.sync_folder(REPLICA_FOLDER)
    return replicas


@contextmanager
def _staging(disk: Disk, name: str, data: bytes) -> Iterator[Staged]:
    try:
        with closing(disk.create(name)) as file:
            file.write(0, data)
            yield Staged(name, file)
    except OSError:
        disk.remove(name)
        raise


@blaming_the_file()
def append(disk: Disk, replica: Replica, data: bytes, entry: JournalEntry) -> int:
    """Add bytes and the entry for them, durably. Returns the journal's new length."""
    if data:
        _write_end(disk, replica_file(replica.handle), replica.length, data)
    record = journal.encode_record(encode(entry))
    _write_end(disk, journal_file(replica.handle), replica.journal_bytes, record)
    return replica.journal_bytes + len(record)


def _write_end(disk: Disk, name: str, end: int, data: bytes) -> None:
    with closing(open_existing(disk, name, writable=True)) as file:
        if (size := file.size()) < end:
            raise Damaged(f"{name} has shrunk")
        if size > end:  # Left by a write that failed, and never acknowledged.
            file.truncate(end)
            file.sync()
        try:
            file.write(end, data)
            file.sync()
        except OSError:  # The kernel would go on showing bytes that it has given up writing.
            file.truncate(end)
            raise


def open_existing(disk: Disk, name: str, *, writable: bool = False) -> File:
    try:
        return disk.open(name, writable=writable)
    except FileNotFoundError:
        raise Damaged(f"{name} has vanished") from None


def is_damage(error: OSError) -> bool:
    """Whether an error is this file's own. File systems have many names for that: EIO, EUCLEAN,
    EBADMSG, ESTALE and more. So it is the other kind that is listed."""
    if isinstance(error, DfsError):
        return isinstance(error, Damaged)
    return error.errno not in _NOT_DAMAGE


def exists(disk: Disk, handle: int) -> bool:
    """Whether either of its files is there."""
    return max(size_of(disk, journal_file(handle)), size_of(disk, replica_file(handle))) >= 0


def is_complete(disk: Disk, replica: Replica) -> bool:
    """Whether both files are there, and as long as they should be."""
    return (
        size_of(disk, journal_file(replica.handle)) >= replica.journal_bytes
        and size_of(disk, replica_file(replica.handle)) >= replica.length
    )


def size_of(disk: Disk, name: str) -> int:
    """Less than any length, if the file is lost."""
    try:
        with closing(disk.open(name)) as file:
            return file.size()
    except OSError as error:
        if not is_damage(error):
            raise
        return -1


def verify(disk: Disk, replica: Replica, start: int, end: int) -> None:
    """Read the blocks that hold these bytes, and raise `Damaged` unless they are right."""
    end = min(checksums.block_end(end), replica.length)
    with closing(open_existing(disk, replica_file(replica.handle))) as file:
        for offset in range(checksums.block_start(start), end, _VERIFY_BYTES):
            stop = min(offset + _VERIFY_BYTES, end)
            actual = checksums.block_checksums(file.read(offset, stop - offset))
            expected = checksums.covering(replica.checksums, offset, stop)
            if bad := checksums.mismatches(expected, actual):
                raise Damaged(f"the block at byte {offset + bad[0]} fails its checksum")


def digest(disk: Disk, handle: int, length: int) -> str:
    hasher = hashlib.sha256()
    with closing(open_existing(disk, replica_file(handle))) as file:
        for offset in range(0, length, _VERIFY_BYTES):
            hasher.update(file.read(offset, min(_VERIFY_BYTES, length - offset)))
    return hasher.hexdigest()


@blaming_the_file()
def remove(disk: Disk, handle: int) -> None:
    disk.remove(journal_file(handle))
    disk.remove(replica_file(handle))
