"""The `-D` keys that mean something here, under their new and old names."""

import re
from collections.abc import Mapping

from mapreduce.errors import InvalidJob

# New name: (old name, default).
KEYS: dict[str, tuple[str | None, str | None]] = {
    "mapreduce.job.reduces": ("mapred.reduce.tasks", "1"),
    "mapreduce.job.maps": ("mapred.map.tasks", "2"),
    "mapreduce.job.name": ("mapred.job.name", "streaming"),
    "mapreduce.task.timeout": ("mapred.task.timeout", "600000"),
    "mapreduce.task.io.sort.mb": ("io.sort.mb", "100"),
    "mapreduce.map.maxattempts": ("mapred.map.max.attempts", "4"),
    "mapreduce.reduce.maxattempts": ("mapred.reduce.max.attempts", "4"),
    "mapreduce.map.speculative": ("mapred.map.tasks.speculative.execution", "true"),
    "mapreduce.reduce.speculative": ("mapred.reduce.tasks.speculative.execution", "true"),
    # Input
    "mapred.input.format.class": (None, "TextInputFormat"),
    "mapreduce.input.fileinputformat.split.minsize": ("mapred.min.split.size", "0"),
    "mapreduce.input.fileinputformat.input.dir.recursive": ("mapred.input.dir.recursive", "false"),
    "mapreduce.input.lineinputformat.linespermap": ("mapred.line.input.format.linespermap", "1"),
    "mapreduce.input.keyvaluelinerecordreader.key.value.separator": (
        "key.value.separator.in.input.line",
        "\t",
    ),
    "textinputformat.record.delimiter": (None, None),
    # Talking to the programs
    "stream.map.input": (None, "text"),
    "stream.map.output": (None, "text"),
    "stream.reduce.input": (None, "text"),
    "stream.reduce.output": (None, "text"),
    "stream.map.input.ignoreKey": (None, None),
    "stream.map.input.field.separator": (None, "\t"),
    "stream.map.output.field.separator": (None, "\t"),
    "stream.reduce.input.field.separator": (None, "\t"),
    "stream.reduce.output.field.separator": (None, "\t"),
    "stream.num.map.output.key.fields": (None, "1"),
    "stream.num.reduce.output.key.fields": (None, "1"),
    "stream.non.zero.exit.is.failure": (None, "true"),
    "stream.jobconf.truncate.limit": (None, "-1"),
    # Shuffle
    "mapred.partitioner.class": (None, "HashPartitioner"),
    "mapreduce.map.output.key.field.separator": ("map.output.key.field.separator", "\t"),
    "mapreduce.partition.keypartitioner.options": ("mapred.text.key.partitioner.options", None),
    "num.key.fields.for.partition": (None, None),
    "mapreduce.job.output.key.comparator.class": ("mapred.output.key.comparator.class", None),
    "mapreduce.partition.keycomparator.options": ("mapred.text.key.comparator.options", None),
    # Output
    "mapred.output.format.class": (None, "TextOutputFormat"),
    "mapreduce.output.textoutputformat.separator": ("mapred.textoutputformat.separator", "\t"),
    "mapreduce.output.fileoutputformat.compress": ("mapred.output.compress", "false"),
    "mapreduce.output.fileoutputformat.compress.codec": (
        "mapred.output.compression.codec",
        "DefaultCodec",
    ),
    "mapreduce.fileoutputcommitter.marksuccessfuljobs": (None, "true"),
}
NEW_NAMES = {old: new for new, (old, _) in KEYS.items() if old}

# The Java classes that have a counterpart here, by the key that names them.
CLASSES = {
    "mapred.input.format.class": ("TextInputFormat", "KeyValueTextInputFormat", "NLineInputFormat"),
    "mapred.output.format.class": ("TextOutputFormat",),
    "mapred.partitioner.class": ("HashPartitioner", "KeyFieldBasedPartitioner"),
    "mapreduce.job.output.key.comparator.class": ("KeyFieldBasedComparator",),
    "mapreduce.output.fileoutputformat.compress.codec": (
        "DefaultCodec",
        "DeflateCodec",
        "GzipCodec",
        "BZip2Codec",
    ),
}
_COMPRESSION = {"GzipCodec": "gzip", "BZip2Codec": "bzip2"}


class BadConf(InvalidJob):
    """A `-D` key has a value that cannot be used."""


class Conf:
    """A job's `-D` keys. Each accessor applies the default, and checks the value."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = {NEW_NAMES.get(key, key): value for key, value in given.items()}

    def text(self, key: str) -> str:
        return self.given.get(key, KEYS[key][1]) or ""

    def separator(self, key: str) -> bytes:
        return self.text(key).encode()

    def number(self, key: str, least: int = 0) -> int:
        text = self.text(key).strip()
        if not (re.fullmatch(r"-?[0-9]{1,19}", text) and int(text) >= least):
            raise BadConf(f"{key} must be a whole number of at least {least}, not {text!r}")
        return int(text)

    def flag(self, key: str) -> bool:
        text = self.text(key).strip().lower()
        if text not in ("true", "false"):
            raise BadConf(f"{key} must be true or false, not {text!r}")
        return text == "true"

    def java_class(self, key: str) -> str:
        """The class's short name, or "" if none is set."""
        name = self.text(key).strip()
        if name and hadoop_class(name) not in CLASSES[key]:
            raise unsupported_class(name, " or ".join(CLASSES[key]))
        return hadoop_class(name)

    def keys_only(self, key: str) -> bool:
        """Whether this key asks for lines that hold a record's key alone."""
        text = self.text(key).lower()
        if text not in ("text", "keyonlytext"):
            raise InvalidJob(f"{key}={text} is not supported; use text or keyonlytext")
        return text == "keyonlytext"

    def compression(self) -> str | None:
        """The name of the output's codec, or None if it is not to be compressed."""
        if not self.flag("mapreduce.output.fileoutputformat.compress"):
            return None
        codec = self.java_class("mapreduce.output.fileoutputformat.compress.codec")
        return _COMPRESSION.get(codec, "deflate")

    def under_all_names(self) -> dict[str, str]:
        """Every key's value, under its new and its old name, for a task's environment."""
        values = {key: default for key, (_, default) in KEYS.items() if default} | self.given
        return values | {old: values[new] for old, new in NEW_NAMES.items() if new in values}

    def idle_keys(self) -> dict[str, str]:
        """The keys that were given and change nothing, each with the reason."""
        idle = {
            key: "beyond being in the tasks' environment" for key in self.given if key not in KEYS
        }
        by_fields = self.java_class("mapred.partitioner.class") == "KeyFieldBasedPartitioner"
        compared = self.java_class("mapreduce.job.output.key.comparator.class")
        by_lines = self.java_class("mapred.input.format.class") == "NLineInputFormat"
        needs = [
            ("mapreduce.partition.keypartitioner.options", by_fields, "KeyFieldBasedPartitioner"),
            ("num.key.fields.for.partition", by_fields, "KeyFieldBasedPartitioner"),
            ("mapreduce.partition.keycomparator.options", compared, "KeyFieldBasedComparator"),
            (
                "mapreduce.map.output.key.field.separator",
                by_fields or compared,
                "KeyFieldBasedPartitioner or KeyFieldBasedComparator",
            ),
            ("mapreduce.input.lineinputformat.linespermap", by_lines, "NLineInputFormat"),
            (
                "mapreduce.output.fileoutputformat.compress.codec",
                self.compression(),
                "mapreduce.output.fileoutputformat.compress=true",
            ),
        ]
        return idle | {
            key: f"without {what}" for key, met, what in needs if key in self.given and not met
        }


def hadoop_class(name: str) -> str:
    """The short name of one of Hadoop's own classes. Anyone else's keeps its package."""
    return name.rpartition(".")[2] if name.startswith("org.apache.hadoop.") else name


def unsupported_class(name: str, instead: str) -> InvalidJob:
    return InvalidJob(f"the Java class {name} is not supported; use {instead}")
