"""Translating Hadoop's command lines into ours, and the shims by which scripts reach that."""

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from cli.shared.output import note
from cli.shell import HADOOP_PROGRAMS as PROGRAMS
from cli.shell import PANEL
from dfs.protocol import paths
from dfs.protocol.errors import AlreadyExists, InvalidArgument

commands = typer.Typer()

SHIM_START = "#!/bin/sh\n# Written by `dfs shims`.\n"


class Translation(NamedTuple):
    """How one command of `hadoop fs` is put into one of ours."""

    ours: str  # Our command, with any flags that it always gets.
    kept: str = ""  # Flags that mean the same to us. One that ends in : takes a value.
    dropped: str = ""  # Flags for what we always do, or have no need of.


_PUT_DROPS = "-p -l -d -t: -q:"
_GET = Translation("get", "-f", "-p -crc -ignoreCrc -ignorecrc -t: -q:")
FS_COMMANDS = {
    "-appendToFile": Translation("appendToFile"),
    "-cat": Translation("cat", dropped="-ignoreCrc"),
    "-checksum": Translation("checksum", dropped="-v"),
    "-chgrp": Translation("chgrp", "-R"),
    "-chmod": Translation("chmod", "-R"),
    "-chown": Translation("chown", "-R"),
    "-concat": Translation("concat"),
    "-copyFromLocal": Translation("put", "-f", _PUT_DROPS),
    "-copyToLocal": _GET,
    "-count": Translation("count", "-q -h -v", "-x"),
    "-cp": Translation("cp --nest", "-f", "-p -d -t: -q:"),
    "-df": Translation("df", "-h"),
    "-du": Translation("du", "-s -h -v", "-x"),
    "-dus": Translation("du -s", "-h"),
    "-expunge": Translation("gc"),
    "-find": Translation("find"),
    "-get": _GET,
    "-getmerge": Translation("getmerge -f", "-nl -skip-empty-file"),
    "-head": Translation("head"),
    "-ls": Translation("ls", "-C -d -h -R -t -S -r", "-q -u"),
    "-lsr": Translation("ls -R", "-h"),
    "-mkdir": Translation("mkdir", "-p"),
    "-moveFromLocal": Translation("put --move", "-f", _PUT_DROPS),
    "-mv": Translation("mv"),
    "-put": Translation("put", "-f", _PUT_DROPS),
    "-rm": Translation("rm", "-f -r -R", "-skipTrash -safely"),
    "-rmdir": Translation("rmdir", "--ignore-fail-on-non-empty"),
    "-rmr": Translation("rm -r", "-f", "-skipTrash"),
    "-setrep": Translation("setrep", "-w", "-R"),
    "-stat": Translation("stat"),
    "-tail": Translation("tail", "-f", "-s:"),
    "-test": Translation("test", "-d -e -f -s -w -r -z"),
    "-text": Translation("text", dropped="-ignoreCrc"),
    "-touch": Translation("touch", "-c -t:", "-m"),
    "-touchz": Translation("touchz"),
    "-truncate": Translation("truncate", dropped="-w"),
}
PUT_SETTINGS = {
    "dfs.replication": "--replication",
    "dfs.blocksize": "--chunk-size",
    "dfs.block.size": "--chunk-size",
}


def from_program(program: str, words: list[str]) -> list[str]:
    """Our arguments for `hadoop WORDS`, `hdfs WORDS` or `mapred WORDS`."""
    while words[:1] in (["--config"], ["--loglevel"]):
        words = words[2:]
    match words:
        case ["fs" | "dfs", *rest]:
            return from_fs_shell(rest)
        case ["streaming", *rest]:
            return ["streaming", *rest]
        case ["jar", jar, *rest] if "streaming" in Path(jar).name:
            return ["streaming", *rest]
        case ["jar", jar, *_]:
            raise InvalidArgument(f"{jar}: only Hadoop Streaming's jar can be run; see `dfs run`")
        case ["fsck", *rest]:
            details = ("-files", "-blocks", "-locations", "-racks")
            return ["fsck", *(word for word in rest if word not in details)]
        case ["dfsadmin", "-report"]:
            return ["cluster", "status"]
        case ["version"]:
            return ["--version"]
    raise InvalidArgument(
        f"{shlex.join([program, *words[:1]])}: Cairn's shim knows fs, dfs, jar (Streaming's), "
        "streaming, fsck, dfsadmin -report and version"
    )


def from_fs_shell(words: list[str]) -> list[str]:
    """Our arguments for `hadoop fs WORDS`. As there, flags end at the first path."""
    settings, (name, *rest) = _generic_options(words)
    if name in ("-help", "-usage"):
        known = FS_COMMANDS.get(f"-{rest[0].lstrip('-')}") if rest else None
        return [known.ours.split()[0], "--help"] if known else ["--help"]
    if not (translation := FS_COMMANDS.get(name)):
        raise InvalidArgument(f"{name}: unknown command; choose from {' '.join(FS_COMMANDS)}")
    ours = translation.ours.split()
    if name == "-find":
        return ours + rest
    if ours[0] == "put":
        ours += [f"{flag}={settings[key]}" for key, flag in PUT_SETTINGS.items() if key in settings]
    kept, dropped = translation.kept.split(), translation.dropped.split()
    while rest and re.fullmatch("-.+", flag := rest[0]) and flag != "--":
        if name == "-chmod" and re.match("-[rwxXt]", flag):
            break
        width = 2 if f"{flag}:" in kept + dropped else 1
        if flag not in dropped and f"{flag}:" not in dropped:
            ours += rest[:width]  # One that is not Hadoop's may be ours, such as --json.
        rest = rest[width:]
    if "--" not in rest and rest[-1:] == ["--json"]:
        ours.append(rest.pop())
    return [*ours, "--", *rest[rest[:1] == ["--"] :]]


def _generic_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Take Hadoop's leading -D and -fs options off, and return their settings and the rest."""
    settings = {}
    while words and (words[0] in ("-fs", "-conf") or words[0].startswith("-D")):
        flag, *words = words
        if len(flag) > 2 and flag.startswith("-D"):
            flag, words = "-D", [flag[2:], *words]
        value, *words = words or [""]
        if flag == "-conf":
            raise InvalidArgument("-conf: Hadoop's files are not read; give each setting with -D")
        key, _, value = value.partition("=") if flag == "-D" else ("fs.defaultFS", "", value)
        if key in ("fs.defaultFS", "fs.default.name") and paths.is_foreign(value):
            raise InvalidArgument(f"{value}: only the cluster can be the default file system")
        settings[key] = value
    if not words:
        raise InvalidArgument(f"name a command: {' '.join(FS_COMMANDS)}")
    return settings, words


@commands.command(rich_help_panel=PANEL)
def shims(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Made if need be.")],
) -> None:
    """Write `hadoop`, `hdfs` and `mapred` commands, so that scripts for Hadoop run on Cairn.

    They take effect where FOLDER is on PATH. No other program of those names is replaced.
    """
    for path in (folder / program for program in PROGRAMS):
        if path.is_symlink() or (path.exists() and not _is_shim(path)):
            raise AlreadyExists(f"{path}: exists and is not one of these shims; name a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    for program in PROGRAMS:
        command = shlex.join([sys.executable, "-P", "-m", "cli", program])
        (folder / program).write_text(f'{SHIM_START}exec {command} "$@"\n', "utf-8")
        (folder / program).chmod(0o755)
    note(f"Wrote {', '.join(PROGRAMS)}. To use them in this shell:")
    print(f'export PATH={shlex.quote(str(folder.absolute()))}:"$PATH"')


def _is_shim(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SHIM_START)) == SHIM_START.encode()
