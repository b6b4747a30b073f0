"""The simulator's workload finds bugs that are planted in put, get and long uploads."""

import pytest

from dfs.client.uploads import Upload
from dfs.transfer.partial_files import PartialFile
from simulator.trials.files import run_trial


def name_a_file_before_closing_it(patch):
    patch(PartialFile, "publish", lambda file, overwrite: file._disk.rename(*ends(file)))


def ends(file):
    return file._scratch, file._target


def keep_written_chunks_secret(patch):
    async def say_nothing(upload, chunk, replication):
        pass

    patch(Upload, "add_loose_chunk", say_nothing)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (name_a_file_before_closing_it, "no order of the operations explains.* get "),
        (keep_written_chunks_secret, "the repair of an unfinished upload"),
    ],
)
def test_a_planted_bug_is_caught(plant, complaint, monkeypatch):
    monkeypatch.setattr("simulator.checkers.linearizability.MAX_STATES", 3000)
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=complaint):
        for trial in map(run_trial, range(100)):
            if trial.failure:
                raise trial.failure
