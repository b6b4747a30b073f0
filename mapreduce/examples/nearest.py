"""The nearest place of a given name, and its distance in km. The input is what `geo-grid` made.

Cells are searched from the nearest outwards, until no other could hold anything nearer than the
best so far. Distances are on the sphere, so the date line and the poles need no special cases.
"""

import re
from collections.abc import Iterable
from math import asin, atan2, cos, degrees, inf, radians, sin, sqrt

from mapreduce import InvalidJob, Job, Pairs, Plan
from mapreduce.examples.geo_grid import parse_place

EARTH_RADIUS_KM = 6371.0088
CELL = re.compile(r"/cell_(-?\d+)_(-?\d+)_(-?\d+)_(-?\d+)-\d+$")

Point = tuple[float, float]


class Search(Job):
    """Look through all of the input."""

    params = {"lat": float, "lon": float, "name": ""}  # With no name, any place will do.
    fold = min

    def mapper(self, offset: int, line: str) -> Pairs:
        place = parse_place(line)
        if self.params["name"].casefold() in ("", place.name.casefold()):
            here = self.params["lat"], self.params["lon"]
            yield None, (distance_km(here, (place.latitude, place.longitude)), line.strip())

    def reducer(self, _: None, candidates: Iterable[tuple[float, str]]) -> Pairs:
        km, line = min(candidates)
        yield line, km


class Nearest(Search):
    """Find the cells that could hold the answer, and search only those."""

    def prepare(self, plan: Plan) -> None:
        here = self.params["lat"], self.params["lon"]
        if not (abs(here[0]) <= 90 and abs(here[1]) <= 180):
            raise InvalidJob("lat must be within 90 degrees of 0, and lon within 180")
        waiting = sorted((distance_to_cell_km(here, path), path) for path in plan.inputs)
        best_km, plan.inputs, batch = inf, [], 1
        while cells := [path for km, path in waiting[:batch] if km <= best_km + 1e-6]:
            plan.inputs += cells
            best_km = min([best_km, *(km for _, km in plan.collect(Search, cells, **self.params))])
            del waiting[:batch]
            batch *= 2  # So that even a search of the whole globe takes only a few jobs.
        # The job itself now goes over the cells that could hold the answer, and writes it out.
        plan.inputs = [p for p in plan.inputs if distance_to_cell_km(here, p) <= best_km + 1e-6]


def distance_km(a: Point, b: Point) -> float:
    """Along a great circle, by the haversine formula."""
    north, east = radians(b[0] - a[0]), radians(b[1] - a[1])
    h = sin(north / 2) ** 2 + cos(radians(a[0])) * cos(radians(b[0])) * sin(east / 2) ** 2
    return 2 * EARTH_RADIUS_KM * asin(min(1, sqrt(h)))


def distance_to_cell_km(here: Point, path: str) -> float:
    if not (cell := CELL.search(path)):
        raise InvalidJob(f"{path} is not a cell of a grid; run geo-grid, and search its output")
    south, west, north, east = map(int, cell.groups())
    candidates = []
    # The cell's nearest point lies on our own meridian or on one of its edges: at a corner, or
    # where that meridian passes closest.
    for longitude in [here[1]] if west <= here[1] <= east else [west, east]:
        latitude, apart = radians(here[0]), radians(longitude - here[1])
        closest = degrees(atan2(sin(latitude), cos(latitude) * cos(apart)))
        candidates += [(at, longitude) for at in (south, north, min(max(closest, south), north))]
    return min(distance_km(here, point) for point in candidates)
