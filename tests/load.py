"""Clients that write, append and read while a test breaks things, and that remember the answers.

Afterwards every acknowledged byte must be there, once, and nothing that was refused.
"""

import contextlib
import itertools
import struct
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dfs
from tests.support import KIB, noise, wait_for

HEADER = struct.Struct(">II")  # A record's number, and the length of the noise after it.
UNKNOWN = "unknown"


def record(number):
    length = number * 7919 % 3000
    return HEADER.pack(number, length) + noise(length, seed=number)


def file_contents(number):
    return noise(number * 7919 % (600 * KIB), seed=number)


def offsets_in(log):
    """Where each record stands in a log, which must be whole records, once each."""
    offsets, at = {}, 0
    while at < len(log):
        number, _ = HEADER.unpack_from(log, at)
        assert log.startswith(record(number), at), f"a torn record at byte {at}"
        assert offsets.setdefault(number, at) == at, f"record {number} is there twice"
        at += len(record(number))
    return offsets


class Load:
    """The clients work for as long as it is entered."""

    def __init__(self, connect, pause_seconds=0.01):
        self.pause_seconds = pause_seconds  # Between two steps of one client.
        self.connect = connect
        self.numbers = itertools.count(1)
        self.records = {}  # For each number, its offset or UNKNOWN. A refused one is not here.
        self.files = {}  # Likewise, True or UNKNOWN.
        self.tally = Counter(append=0, write=0, read=0, failed=0)  # No key comes while it is read.
        self.failures = []  # What went wrong, for each of `tally["failed"]`.
        self.stopped = threading.Event()

    def __enter__(self):
        with self.connect() as fs:
            fs.open("/log", "ab").close()
        clients = [self.append, self.append, self.append, self.write, self.read]
        self.pool = ThreadPoolExecutor(len(clients))
        self.working = [self.pool.submit(self.repeat, step, self.connect()) for step in clients]
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.pool.shutdown()
        for client in self.working:
            client.result()

    def await_progress(self):
        """Until each kind of client has done something that it began after this call."""
        wanted = self.tally + Counter(append=30, write=2, read=2)

        def has_moved():
            for client in filter(lambda client: client.done(), self.working):
                client.result()
            return self.tally >= wanted

        wait_for(has_moved, seconds=120)

    def repeat(self, step, fs):
        with fs:
            while not self.stopped.wait(self.pause_seconds):
                try:
                    step(fs)
                    self.tally[step.__name__] += 1
                except (dfs.Unavailable, dfs.OutcomeUnknown) as error:
                    self.failures.append(f"{step.__name__}: {error}")
                    self.tally["failed"] += 1

    @contextlib.contextmanager
    def noting(self, outcomes):
        number = next(self.numbers)
        try:
            yield number
        except dfs.OutcomeUnknown:
            outcomes[number] = UNKNOWN
            raise

    def append(self, fs):
        with self.noting(self.records) as number:
            self.records[number] = fs.record_append("/log", record(number))

    def write(self, fs):
        with self.noting(self.files) as number:
            fs.write_bytes(f"/files/{number}", file_contents(number))
            self.files[number] = True
        self.stopped.wait(0.05)

    def read(self, fs):
        self.check_log(dict(self.records), fs.read_bytes("/log"))
        for number in [n for n, stored in dict(self.files).items() if stored is True][-3:]:
            assert fs.read_bytes(f"/files/{number}") == file_contents(number)
        self.stopped.wait(0.3)

    def check_log(self, acknowledged, log):
        offsets = offsets_in(log)
        lost = {n: at for n, at in acknowledged.items() if at not in (UNKNOWN, offsets.get(n))}
        assert not lost, f"acknowledged records are missing or have moved: {lost}"
        return offsets

    def verify(self, fs):
        """Every acknowledged byte is there, and is then brought back to full replication."""
        self.check_bytes(fs)
        wait_for(lambda: fs.stat("/log") and fs.fsck(deep=True).healthy, seconds=120)
        self.check_bytes(fs)

    def check_bytes(self, fs):
        assert set(self.check_log(self.records, fs.read_bytes("/log"))) <= set(self.records)
        stored = {int(entry.path.removeprefix("/files/")) for entry in fs.listdir("/files")}
        assert {n for n in self.files if self.files[n] is True} <= stored <= set(self.files)
        for number in stored:
            assert fs.read_bytes(f"/files/{number}") == file_contents(number)
