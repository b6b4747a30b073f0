"""Jobs and tasks as data: what a client submits, what a task is told, and what it reports.

A job is a list of steps. A step has up to three phases (sample, map, reduce), a phase has tasks,
and each run of a task is an attempt.
"""

from typing import Literal

from msgspec import Struct, field

from dfs.protocol.messages.files import FileLayout
from dfs.protocol.requests import Peer
from mapreduce.protocol.left_out import Examples, LeftOutReport

Phase = Literal["sample", "map", "reduce"]
JobState = Literal["running", "succeeded", "failed", "killed"]

DEFAULT_MEMORY_BYTES = 512 << 20
MIN_MEMORY_BYTES = 64 << 20
MAX_REDUCERS = 1000
MAX_TASKS = 100_000
MAX_SHIPPED_BYTES = 16 << 20  # Code, parameters and side files that travel with the job.
MAX_COLLECTED_BYTES = 16 << 20
SAMPLE_WINDOW_BYTES = 16 << 10  # A sample of the keys reads this much at each of many places.
STARTUP_SECONDS = 30.0  # A slow start is not the user's code hanging, however short its timeout.
TOO_MANY_TASKS = f"a step may have at most {MAX_TASKS} map tasks; use larger splits"
TOO_MUCH_TO_COLLECT = "a job with no output path may return at most 16 MiB of pairs; give it a path"


class InputFile(Struct, frozen=True, omit_defaults=True):
    path: str
    size: int
    layout: FileLayout | None = None  # Filled in by the job master. None on a local disk.
    cuts: list[int] | None = None  # Where splits begin, if that is not left to arithmetic.
    url: str = ""  # What it is a copy of, if that lies outside the cluster.

    @property
    def name(self) -> str:
        """As the user knows it."""
        return self.url or self.path


class FileRange(Struct, frozen=True):
    """A range of one file. It stands for the lines that start after `start` and up to `end`."""

    file: InputFile
    start: int
    end: int


class JobSettings(Struct, frozen=True, omit_defaults=True):
    """How to run a job, as opposed to what it computes."""

    encoding: str = "utf-8"
    encoding_errors: str = "strict"
    memory_bytes: int = DEFAULT_MEMORY_BYTES  # For each task.
    split_bytes: int | None = None
    timeout_seconds: float = 600.0  # For an attempt that shows no progress. 0 means never.
    map_tries: int = 4
    reduce_tries: int = 4
    map_backups: bool = True
    reduce_backups: bool = True
    locality: bool = True
    success_marker: bool = True
    python: str | None = None  # An interpreter on the workers, in place of their own.
    env: dict[str, str] = {}  # Environment variables for the job's code.

    @property
    def max_record_bytes(self) -> int:
        return self.memory_bytes // 6


class StepSpec(Struct, frozen=True):
    """All that the scheduler needs to know of a step."""

    name: str
    reducers: int | None  # 0 means map-only; None, as many as the input's size calls for.
    sampled: bool = False
    splittable: bool = True
    max_skipped: int = 0
    imports: list[str] = []  # Slow ones, which a worker does well to make once and for all.


class SideFile(Struct, frozen=True, omit_defaults=True):
    """A file for the tasks' working folder: its bytes, or where they are stored."""

    name: str
    data: bytes = b""
    stored: str | None = None
    archive: str | None = None  # The name it came under, if it is to be unpacked.
    layout: FileLayout | None = None  # Of the stored file at submission, so all tasks see the same.


class PythonProgram(Struct, frozen=True, tag="PythonProgram"):
    """A job's class and parameters: in `code`, or else found by name and pickled in `params`."""

    module: str  # A shipped file such as "./job.py", or a dotted name.
    name: str  # The class.
    params: bytes
    submitted_as: str = ""  # The module's name where those were pickled.
    code: bytes = b""  # See `mapreduce.shipping`.
    python: str = ""  # The interpreter that `code` needs, such as "cpython 3.12". Empty if any.
    importable: list[str] = []  # The modules and packages among the job's files.


class StreamingProgram(Struct, frozen=True, tag="StreamingProgram"):
    mapper: str | None
    combiner: str | None
    reducer: str | None
    conf: dict[str, str]
    environment: dict[str, str]
    lazy_output: bool


class JobSpec(Struct, frozen=True):
    """What every task of a job shares."""

    name: str
    program: PythonProgram | StreamingProgram
    steps: list[StepSpec]
    files: list[SideFile]
    settings: JobSettings
    user: str = ""  # Filled in by the job master.


class Submission(Struct, frozen=True):
    spec: JobSpec
    inputs: list[InputFile]
    output: str | None  # None: the pairs go back to the submitter.
    left_out: LeftOutReport = field(default_factory=LeftOutReport)  # Before any of its tasks ran.


class Segment(Struct, frozen=True, array_like=True):
    """One sorted run, for one reducer, within a map attempt's output file."""

    worker: Peer
    attempt: str
    offset: int
    length: int


class TaskAssignment(Struct, frozen=True, omit_defaults=True):
    """What one attempt is to do."""

    job: str
    attempt: str
    step: int
    phase: Phase
    index: int
    reducers: int
    folder: str | None  # Where it writes its part of the step's output. None: in its result.
    ranges: list[FileRange] = []
    boundaries: bytes = b""  # Pickled keys that divide the reducers' ranges.
    segments: list[Segment] = []
    largest_frame_bytes: int = 0  # In any of those.
    prefetched_file: str = (
        ""  # A local file that holds them all, if another engine did the shuffle.
    )


class AttemptResult(Struct, omit_defaults=True):
    """What a successful attempt made."""

    counters: dict[str, int] = {}
    spills: list[list[int]] = []  # For each spill, the offsets around each reducer's run.
    largest_frame_bytes: int = 0
    files: list[str] = []  # Names within the order's folder.
    payload: bytes = b""  # Sampled boundaries, or collected pairs.
    examples: Examples = {}  # Of what it left out of its input.
    left_data_out: bool = False  # Whether any of that was data, unlike a title or an empty row.
    used_data: bool = False  # Whether the mapper got through any record.


class AttemptOutcome(Struct, omit_defaults=True):
    """How an attempt ended."""

    job: str
    attempt: str
    result: AttemptResult | None = None
    error: str = ""
    permanent: bool = False
    lost_map_attempts: list[str] = []  # Map attempts whose output could not be had.
    log: str = ""
    peak_memory_bytes: int = 0


class AttemptProgress(Struct, frozen=True):
    fraction: float = 0.0
    progress_ticks: int = 0  # Rises while the attempt gets anywhere at all.
    place: str = ""  # The file and offset, or the key.
    note: str = ""
    log: str = ""  # The end of what it has printed so far.

    def overdue(self, still_seconds: float, settings: JobSettings) -> str:
        """Why to give up an attempt that has got no further for this long, if it is time to."""
        timeout = settings.timeout_seconds
        if timeout and not self.progress_ticks:
            timeout = max(timeout, STARTUP_SECONDS)
        if not timeout or still_seconds <= timeout:
            return ""
        if timeout > settings.timeout_seconds:
            return f"it did not start within {timeout:g} s"
        at = f" at {self.place}" if self.place else ""
        return f"it made no progress for {timeout:g} s{at}, which is the task timeout"


class LocalityCounts(Struct):
    """Where the map attempts that won ran, relative to their input."""

    total: int = 0
    node_local: int = 0
    rack_local: int = 0
    remote: int = 0


class PhaseStatus(Struct, frozen=True):
    step: int
    phase: Phase
    tasks: int
    done: int
    running: int
    fraction: float


class AttemptStatus(Struct, frozen=True):
    id: str
    worker: str
    state: str
    locality: str
    speculative: bool = field(name="backup")
    started: float
    ended: float | None
    note: str
    peak_memory_bytes: int


class JobStatus(Struct):
    id: str
    name: str
    user: str
    state: JobState
    output: str | None
    submitted: float
    ended: float | None = None
    error: str = ""
    waiting_for: str = ""
    steps: list[str] = []
    phases: list[PhaseStatus] = []
    maps: LocalityCounts = field(default_factory=LocalityCounts)
    counters: dict[str, int] = {}
    examples: Examples = {}  # Of what was left out, under the name of its counter.
    attempts: list[AttemptStatus] = []
