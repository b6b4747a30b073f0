"""The class that users write (MapReduce 2): a mapper, a reducer, and a few optional parts.

A job knows nothing of the command line or the cluster, and runs unchanged on every engine. Each
task makes its own instance. docs/jobs.md shows every part in use.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

Pairs = Iterable[tuple[Any, Any]]
PathLike = str | os.PathLike[str]


class Job:
    """Subclass this and define what you need. A job with only a mapper has no shuffle."""

    # Input. The mapper is given (offset, line), (offset, row as a dict), (offset, JSON value)
    # or (path, contents).
    input_format: ClassVar[Literal["lines", "csv", "jsonl", "file"]] = "lines"
    takes_bytes: ClassVar[bool] = False  # Lines and files arrive as bytes, never decoded.
    csv_delimiter: ClassVar[str | None] = None  # By default, each file shows its own.
    csv_quote: ClassVar[str | None] = '"'  # None makes quotes ordinary text.
    csv_skip_rows: ClassVar[int | None] = None  # Lines above the header. By default, any title.
    csv_columns: ClassVar[Sequence[str] | None] = None  # For files that have no header.
    skip_bad_records: ClassVar[int] = 0  # How many records the whole job may fail on.

    # Shuffle.
    fold: ClassVar[Callable[..., Any] | None] = None  # sum, min or max: combiner and reducer.
    reducers: ClassVar[int | None] = None  # By default, one for each 64 MiB of input.
    total_order: ClassVar[bool] = False  # Keys rise across the parts, not only within each.

    # Output. "lines" writes each key as a line, exactly as it is.
    output_format: ClassVar[Literal["text", "jsonl", "lines"]] = "text"
    compression: ClassVar[Literal["gzip", "bzip2", "xz"] | None] = None

    steps: ClassVar[Sequence[type["Job"]]] = ()  # A chain: each step maps the pairs of the last.
    files: ClassVar[Sequence[str]] = ()  # Side files, which tasks find in their working folder.

    # On the class: each parameter's default, or its type if it must be given.
    # On an instance: the values.
    params: Mapping[str, Any] = {}

    phase: str = "map"  # Or "reduce".
    input_file: str = ""  # The path that the mapper's current record came from.
    _counters: Counter[str]

    def setup(self) -> Pairs | None:
        """Called before a task's first record, in map and reduce tasks. It may yield pairs."""
        return None

    def teardown(self) -> Pairs | None:
        """Called after a task's last record, if all went well. It may yield pairs."""
        return None

    def mapper(self, offset: Any, record: Any, /) -> Pairs:
        """Yield any number of (key, value) pairs for one record."""
        yield record, None

    def block_mapper(self, offset: int, block: Any, /) -> Pairs:
        """In place of `mapper`: take about 1 MiB of whole lines at once, each ending in LF."""
        raise NotImplementedError

    def batch_mapper(self, lines: Any, /) -> Pairs:
        """In place of `mapper`: take an Arrow array of lines.

        Yield an array of keys with an array of values, or with one value for them all.
        Plain pairs may be yielded too.
        """
        raise NotImplementedError

    def combiner(self, key: Any, values: Any, /) -> Pairs:
        """Shrink some of a key's values before they cross the network. The key must not change."""
        raise NotImplementedError

    def partition(self, key: Any, reducers: int, /) -> int:
        """Choose the key's reducer, from 0 to `reducers - 1`. By default a hash does."""
        raise NotImplementedError

    def order_by(self, value: Any, /) -> Any:
        """Secondary sort: a key's values arrive ordered by this, and ties in input order."""
        raise NotImplementedError

    def reducer(self, key: Any, values: Any, /) -> Pairs:
        """Yield any number of pairs for one key. `values` can be gone over more than once."""
        fold = type(self).fold
        if fold:
            yield key, fold(values)
        else:
            for value in values:
                yield key, value

    def output_name(self, key: Any, /) -> str:
        """Send the pair to a file named NAME-00000 and so on, instead of part-00000."""
        raise NotImplementedError

    def prepare(self, plan: "Plan", /) -> None:
        """Called once where the job is submitted, to run other jobs first or narrow the input."""

    def count(self, counter: str, amount: int = 1) -> None:
        """Add to a counter. Only the attempts whose output is used are counted."""
        try:
            self._counters[counter] += amount
        except AttributeError:  # No task is running: a unit test called the mapper directly.
            self._counters = Counter({counter: amount})


class Plan(Protocol):
    """What `Job.prepare` is given: the job's input, and a way to run other jobs first."""

    inputs: list[str]  # The files that the job will read. `prepare` may change the list.

    def collect(
        self, job: type[Job], inputs: PathLike | Iterable[PathLike] | None = None, /, **params: Any
    ) -> list[tuple[Any, Any]]:
        """Run another job, by default on the same input, and return its pairs."""


def defines(job: type[Job], *names: str) -> bool:
    """Whether the job overrides any of these attributes or methods of `Job`."""
    return any(getattr(job, name) != getattr(Job, name) for name in names)


def only_sorts_lines(job: type[Job]) -> bool:
    """Whether the job has no code to call, so that its lines need never become Python objects."""
    as_lines = job.takes_bytes and job.input_format == job.output_format == "lines"
    mapping = defines(job, "setup", "teardown", "mapper", "block_mapper", "batch_mapper")
    reducing = defines(job, "fold", "combiner", "order_by", "reducer", "output_name")
    return as_lines and job.total_order and not (mapping or reducing or job.steps)
