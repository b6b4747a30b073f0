"""The script that a Streaming command runs: finding it here, and checking that it can start."""

import os
import re
import shutil
from pathlib import Path

from mapreduce.errors import InvalidJob
from mapreduce.protocol.spec import SideFile
from mapreduce.task.streaming.user_program import split_command

_SHELL = r"(ba|da|k|z)?sh"
_INTERPRETER = re.compile(rf"{_SHELL}|python[\d.]*|perl|ruby|node|php|Rscript")


def script_of(command: str) -> str:
    """The program or, if that is an interpreter, the file that it is given."""
    program, *arguments = split_command(command)
    if _INTERPRETER.fullmatch(Path(program).name):
        for argument in arguments:
            if not argument.startswith("-"):
                return argument
            if argument in ("-c", "-m"):
                break
    return program


def is_only_here(command: str, shipped: list[SideFile]) -> bool:
    """Whether the script is a local file that a task would look for in its own folder, in vain."""
    script = script_of(command)
    path = Path(script)
    if path.is_absolute() or not os.path.isfile(script):  # noqa: PTH113  It may be too long a name.
        return False
    is_installed = script == split_command(command)[0] == path.name and shutil.which(script)
    return not is_installed and all(Path(file.name).parts[0] != path.parts[0] for file in shipped)


def check_line_ends(command: str, shipped: list[SideFile]) -> None:
    """Refuse a script with Windows line ends if a shell, or its #! line, would trip on them."""
    script, program = script_of(command), split_command(command)[0]
    data = next((f.data for f in shipped if Path(f.name) == Path(script) and not f.archive), b"")
    if b"\r\n" not in data or b"\0" in data:
        return
    first = data.partition(b"\n")[0].decode("utf-8-sig", "replace")
    if script != program:
        is_broken = bool(re.fullmatch(_SHELL, Path(program).name))
    elif first.startswith("#!"):
        has_stray_cr = re.fullmatch(r"#!\s*(\S*env\s+)?\S+\r", first) and "python" not in first
        is_broken = bool(has_stray_cr or re.search(rf"\b{_SHELL}\b", first))
    else:
        is_broken = not script.endswith(".py")
    if is_broken:
        raise InvalidJob(
            f"{script} was saved with Windows line ends (CRLF), with which it cannot run; "
            f"save it with LF, or run `dos2unix {script}`"
        )
