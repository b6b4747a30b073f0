"""A CSV file's rows, as dicts.

Only a reader that began at the top can tell a quoted line end from the end of a row, so a CSV file
is never split.
"""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from mapreduce.errors import PermanentFailure, brief
from mapreduce.job import Job
from mapreduce.protocol import left_out
from mapreduce.task.context import TaskContext
from mapreduce.task.inputs.csv_layout import (
    SAMPLE_LINES,
    CsvLayout,
    CsvSample,
    declared_delimiter,
    is_comment,
)
from mapreduce.task.inputs.reader import RecordReader, Records

MAX_SAMPLE_CHARS = 1 << 20

Line = tuple[int, str]  # Its offset, and its text with its ending.


class CsvRows:
    """Reads one CSV file for a mapper, and reports every line that it leaves out."""

    def __init__(self, task: TaskContext, reader: RecordReader, job: type[Job]) -> None:
        self._task = task
        self._job = job
        self._path = reader.name
        self._lines: Iterator[Line] = chain.from_iterable(reader.lines_with_endings())
        self._again = deque[Line]()  # Lines that were taken from those, and are yet to be parsed.
        self._has_passed_over_text = False
        csv.field_size_limit(max(csv.field_size_limit(), task.spec.settings.max_record_bytes // 4))

    def records(self) -> Records:
        """Each row's offset, with a dict from the names of the columns to its values."""
        task = self._task
        header = task.columns = list(self._job.csv_columns or [])
        unnamed: list[int] = []
        for offset, row in self._rows(self._layout(), header):
            if len(row) == len(header) and (any(row) or len(row) == 1):
                if len(unnamed) > 1 and any(row[at].strip() for at in unnamed):
                    raise PermanentFailure(
                        f"{self._path}: the header {brief(header)} leaves {len(unnamed)} columns "
                        "without a name; name them, or set csv_skip_rows if it is not the header"
                    )
                record = dict(zip(header, row, strict=True))
                if not header[-1] and not record[""].strip():  # The line ends in a delimiter.
                    del record[""]
                yield offset, record
            elif not "".join(row).strip():  # Spreadsheets save empty rows.
                task.report_left_out(left_out.EMPTY_ROWS, f"{self._path}, offset {offset}")
            elif not header:
                header += self._checked_header(row)
                unnamed = [at for at, name in enumerate(header) if not name]  # They share one key.
            else:
                has = "csv_columns names" if self._job.csv_columns else "the header has"
                task.reject(
                    offset,
                    f"the row has {len(row)} fields, but {has} {len(header)}, {brief(header)}",
                    "check csv_delimiter and csv_skip_rows",
                )
        task.result.left_data_out |= self._has_passed_over_text and not header

    def _layout(self) -> CsvLayout:
        """Find how the file is laid out, and pass over all that lies above its header."""
        self._again += islice(self._lines, 1)
        declared = declared_delimiter(self._again[0][1]) if self._again else None
        asked = self._job.csv_skip_rows
        self._pass_over(bool(declared) if asked is None else asked)
        while asked is None and not self._job.csv_columns and self._is_in_comments():
            self._pass_over(1)
        room = MAX_SAMPLE_CHARS
        for line in islice(self._lines, SAMPLE_LINES):
            self._again.append(line)
            if (room := room - len(line[1])) < 0:
                break
        sample = CsvSample(self._path, [text for _, text in self._again], self._job, declared)
        try:
            layout = sample.layout()
        except csv.Error as error:
            raise PermanentFailure(f"{self._path} is not CSV ({error}); check its quotes") from None
        self._pass_over(layout.skipped_lines)
        return layout

    def _is_in_comments(self) -> bool:
        """Whether two comments come next. There may be more of them than a sample holds."""
        self._again += islice(self._lines, 2 - len(self._again))
        return [is_comment(text) for _, text in self._again] == [True, True]

    def _pass_over(self, count: int) -> None:
        for _, text in islice(self._unparsed(), count):
            self._task.report_left_out(
                left_out.ABOVE_HEADER, f"{self._path}: {brief(text.rstrip())}"
            )
            self._has_passed_over_text |= bool(text.strip())

    def _unparsed(self) -> Iterator[Line]:
        return chain(
            iter(lambda: self._again.popleft() if self._again else None, None), self._lines
        )

    def _rows(self, layout: CsvLayout, header: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Each row that parses, with its offset. `header` is empty until that has been read."""
        taken: list[Line] = []  # The lines of the row that is being read.

        def texts() -> Iterator[str]:
            for line in self._unparsed():
                taken.append(line)
                yield line[1]

        while True:
            try:
                for row in layout.reader(texts()):
                    offset = taken[0][0]
                    if len(taken) > 1:
                        place = f"{self._path}, offset {offset}: {len(taken)} lines"
                        self._task.report_left_out(left_out.MULTILINE_ROWS, place)
                    elif len(row) == 1 and taken[0][1].isspace():
                        row = []  # Unlike a quoted value, a line of spaces is no row.
                    taken.clear()
                    yield offset, row
                return
            except csv.Error as error:
                offset, advice = taken[0][0], "set csv_quote = None if quotes are ordinary text"
                if not header:
                    raise PermanentFailure(
                        f"{self._path}: the header is not CSV ({error}); mend it, or {advice}"
                    ) from None
                self._task.reject(offset, f"the row is not CSV ({error})", advice)
                # A quote that is never closed takes in the rows below it, and those may be good.
                self._again.extendleft(reversed(taken[1:]))
                taken.clear()

    def _checked_header(self, row: list[str]) -> list[str]:
        header = [name.strip() for name in row]
        named = [name for name in header if name]
        if len(set(named)) < len(named):
            raise PermanentFailure(
                f"{self._path}: the header {brief(header)} names a column twice; rename one, "
                "or set csv_columns if the file has no header"
            )
        return header
