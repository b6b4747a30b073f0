"""Laying out the files that came with a job.

They are unpacked once for each job on each worker, and linked into every attempt's working folder,
where the user's code opens them by name.
"""

import fcntl
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path

from mapreduce.errors import PermanentFailure
from mapreduce.protocol.spec import InputFile, SideFile
from mapreduce.task.context import ScratchFolder, TaskIO
from mapreduce.task.inputs.reader import READ_BYTES


def unpack(files: list[SideFile], folder: Path, io: TaskIO, scratch: ScratchFolder) -> None:
    """Put the job's files in `folder`, unless another attempt already has.

    An attempt that dies halfway leaves only a draft, so the folder is never incomplete.
    """
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return
        draft = folder.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for file in files:
            _place(file, draft, io, scratch)
        draft.rename(folder)


def link(folder: Path, working_folder: Path) -> None:
    """Make an attempt's working folder, with a link to each of the job's files."""
    working_folder.mkdir()
    for path in folder.iterdir():
        (working_folder / path.name).symlink_to(path)


def _place(file: SideFile, folder: Path, io: TaskIO, scratch: ScratchFolder) -> None:
    target = folder / file.name
    if not target.resolve().is_relative_to(folder.resolve()):
        raise PermanentFailure(
            f"{file.name}: a side file's name may not lead out of the task's folder"
        )
    path = folder.with_suffix(".archive") if file.archive else target
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.layout:
        _download(InputFile(file.name, file.layout.status.size, file.layout), path, io, scratch)
    elif file.stored:
        raise PermanentFailure(
            f"{file.stored}: the local engine cannot read it there; make a local copy"
        )
    else:
        path.write_bytes(file.data)
    path.chmod(stat.S_IRWXU)  # A script runs whether or not it was saved with its run bit.
    if file.archive:
        _extract(path, target, file.archive)
        path.unlink()


def _download(file: InputFile, target: Path, io: TaskIO, scratch: ScratchFolder) -> None:
    scratch.claim(file.size)
    with target.open("wb") as copy:
        for offset in range(0, file.size, READ_BYTES):
            copy.write(io.read(file, offset, READ_BYTES))


def _extract(archive: Path, target: Path, name: str) -> None:
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # From 3.11.4 on.
                tar.extractall(target)
        else:
            with zipfile.ZipFile(archive) as zipped:
                for member in zipped.infolist():
                    Path(zipped.extract(member, target)).chmod(stat.S_IRWXU)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise PermanentFailure(
            f"{name} cannot be unpacked as a tar or zip archive ({error})"
        ) from None
