"""Each URL's share of all accesses, most popular first: a chain of two steps.

A line is a bare URL, or a line of an Apache or nginx access log.
"""

import re
from collections.abc import Iterable

from mapreduce import BadRecord, Job, Pairs

# As in: 10.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "GET /index.html HTTP/1.0" 200 2326
LOGGED_REQUEST = re.compile(r'\] "((?:[^"\\]|\\.)*)"')
REQUEST = re.compile(r"[A-Z]+ (\S.*?)(?: HTTP/[\d.]+)?")


class CountAccesses(Job):
    """Count the accesses of each URL."""

    fold = sum

    def mapper(self, offset: int, line: str) -> Pairs:
        if len(words := line.split()) <= 1:
            yield from ((url, 1) for url in words)
        elif not (logged := LOGGED_REQUEST.search(line)):
            raise BadRecord("this is neither a URL nor a line of an Apache or nginx access log")
        elif request := REQUEST.fullmatch(logged[1]):
            yield request[1], 1
        else:  # Servers also log connections that never made a request.
            self.count("lines_without_a_request")


class Divide(Job):
    """Divide each URL's count by the total."""

    reducers = 1

    def mapper(self, url: str, accesses: int) -> Pairs:
        yield None, (url, accesses)  # One key, so that one reducer sees the total.

    def order_by(self, entry: tuple[str, int]) -> tuple[int, str]:
        url, accesses = entry
        return -accesses, url

    def reducer(self, _: None, entries: Iterable[tuple[str, int]]) -> Pairs:
        total = sum(accesses for _, accesses in entries)
        for url, accesses in entries:
            yield url, accesses / total


class UrlShare(Job):
    steps = (CountAccesses, Divide)
