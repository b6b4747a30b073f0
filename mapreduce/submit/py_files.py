"""`--py-files`: modules, packages and archives of them that a job can import wherever it runs."""

import contextlib
import io
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from mapreduce.errors import InvalidJob
from mapreduce.protocol.spec import SideFile
from mapreduce.shipping.loading import importing_from
from mapreduce.submit.packing import checked_files, side_files
from mapreduce.submit.remote_files import check_shipped_size

_ARCHIVES = (".zip", ".whl", ".egg")


@contextlib.contextmanager
def importable(references: Iterable[str]) -> Iterator[list[SideFile]]:
    """Let this process import these modules. Yields the files that let a task do the same."""
    files = checked_files([file for reference in references for file in _files(reference)])
    if not files:
        yield []
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in files:
            (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.name).write_bytes(file.data)
        # A program that has imported one already goes on with that, and the state that it has.
        with importing_from(folder, [p for p in folder.iterdir() if p.stem not in sys.modules]):
            yield files


def _files(reference: str) -> Iterator[SideFile]:
    for file in side_files(reference, Path()):
        if file.stored:
            raise InvalidJob(f"{reference}: --py-files cannot read it there; make a local copy")
        if "/" in file.name or file.name.endswith(".py"):
            if "__pycache__" not in Path(file.name).parts:
                yield file
        elif file.name.endswith(_ARCHIVES):
            yield from _members(reference, file.data)
        else:
            raise InvalidJob(
                f"{reference} is not a .py file, a package's folder, or a .zip, .whl or .egg; "
                "send other files with --file"
            )


def _members(reference: str, data: bytes) -> Iterator[SideFile]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            check_shipped_size(sum(entry.file_size for entry in entries), reference)
            for entry in entries:
                if (path := Path(entry.filename)).is_absolute() or ".." in path.parts:
                    raise zipfile.BadZipFile(f"{entry.filename} leads out of it")
                yield SideFile(entry.filename, archive.read(entry))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidJob(f"{reference} cannot be unpacked ({error}); make it again") from None
