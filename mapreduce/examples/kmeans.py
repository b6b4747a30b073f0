"""k-means clustering: a loop of jobs, each working on batches with NumPy.

A line is a point: numbers with commas or white space between them. The output has a line for each
cluster, with its centre and its number of points.
"""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapreduce import BadRecord, InvalidJob, Job, Pairs, Plan

Points = np.ndarray[Any, np.dtype[np.float64]]


class Farthest(Job):
    """The point that lies farthest from all the centres so far, or at first from the origin."""

    fold = max

    def batch_mapper(self, lines: pa.StringArray) -> Pairs:
        if len(points := points_in(lines)):
            centres = self.params["centres"] or [[0.0] * points.shape[1]]
            gaps = squared_distances(points, centres).min(axis=0)
            yield None, (float(gaps.max()), max(points[gaps == gaps.max()].tolist()))


class Recentre(Job):
    """Give each point to its nearest centre, and find the mean of each centre's points."""

    def batch_mapper(self, lines: pa.StringArray) -> Pairs:
        if len(points := points_in(lines)):
            nearest = squared_distances(points, self.params["centres"]).argmin(axis=0)
            for cluster in np.unique(nearest).tolist():
                members = points[nearest == cluster]
                yield cluster, (members.sum(axis=0), len(members))

    def reducer(self, cluster: int, parts: Iterable[tuple[Points, int]]) -> Pairs:
        count = sum(count for _, count in parts)
        mean = np.sum([total for total, _ in parts], axis=0) / count
        yield cluster, {"centre": mean.tolist(), "points": count}


class KMeans(Recentre):
    """Repeat `Recentre` until the centres stop moving."""

    params = {"k": 3, "iterations": 20, "tolerance": 1e-6, "centres": []}

    def prepare(self, plan: Plan) -> None:
        if self.params["k"] < 1:
            raise InvalidJob("k must be at least 1")
        if self.params["iterations"] < 1:
            raise InvalidJob("iterations must be at least 1")
        if not all(map(is_point, self.params["centres"])):
            raise InvalidJob("centres must be a list of points, such as [[0, 0], [4, 9]]")
        centres = list(self.params["centres"]) or first_centres(plan, self.params["k"])
        for _ in range(self.params["iterations"] - 1):  # The job itself is the last iteration.
            before = list(centres)
            for cluster, found in plan.collect(Recentre, centres=centres):
                centres[cluster] = found["centre"]
            if np.abs(np.subtract(centres, before)).max() <= self.params["tolerance"]:
                break
        self.params = {"centres": centres}


def is_point(value: Any) -> bool:
    return isinstance(value, Iterable) and all(isinstance(number, Real) for number in value)


def first_centres(plan: Plan, k: int) -> list[list[float]]:
    """Points that lie far apart. There is no chance in it, so every run gives the same answer."""
    centres: list[list[float]] = []
    while len(centres) < k:
        found = plan.collect(Farthest, centres=centres)
        if not found or found[0][1][1] in centres:
            raise InvalidJob(f"the input has only {len(centres)} distinct points; lower k")
        centres.append(found[0][1][1])
    return centres


def points_in(lines: pa.StringArray) -> Points:
    lines = pc.utf8_trim_whitespace(lines)
    lines = lines.filter(pc.not_equal(lines, ""))
    commas = len(lines) and "," in lines[0].as_py()
    rows = pc.split_pattern(lines, ",") if commas else pc.utf8_split_whitespace(lines)
    widths = pc.unique(pc.list_value_length(rows)).to_pylist()
    try:
        numbers: Points = pc.utf8_trim_whitespace(rows.flatten()).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid as error:
        raise BadRecord(f"a point must be all numbers, with no header ({error})") from None
    if len(widths) > 1 or not np.isfinite(numbers).all():
        raise BadRecord("every point must have the same number of finite coordinates")
    return numbers.reshape(len(rows), max(widths, default=0))


def squared_distances(points: Points, centres: list[list[float]]) -> Points:
    """A row for each centre."""
    if any(len(centre) != points.shape[1] for centre in centres):
        raise BadRecord("every point and centre must have the same number of coordinates")
    return np.array([((points - centre) ** 2).sum(axis=1) for centre in centres])
