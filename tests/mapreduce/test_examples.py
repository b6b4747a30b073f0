"""Each built-in job, against an oracle that shares no code with it."""

import gzip
import json
import math
import os
import subprocess
import sys
from collections import Counter
from random import Random

import numpy as np
import pytest

from mapreduce import InvalidJob, JobFailed
from mapreduce.examples.grep import POSIX_CLASSES
from mapreduce.examples.samples import sample_files


def sample(local, job, size=30_000):
    files = sample_files(job, size)
    return [local.file(b"".join(lines), f"{job}/{name}") for name, lines in files.items()]


def joined(paths):
    return b"".join(path.read_bytes() for path in paths)


def unix(*command, stdin):
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.run(command, input=stdin, capture_output=True, env=environment).stdout


def table(text):
    return [tuple(line.split("\t")) for line in text.split("\n")[:-1]]


def test_wordcount(local):
    job = "wordcount"
    every_character = "x".join(chr(n) for n in range(0x3100)) + "\n  lead trail \t\n\n"
    paths = [*sample(local, job), local.file(every_character)]
    expected = Counter(joined(paths).decode().split())
    assert table(local.text(job, paths)) == [(w, str(n)) for w, n in sorted(expected.items())]


def test_arrow_and_python_agree_on_what_white_space_is():
    import pyarrow.compute as pc

    text = "x".join(chr(n) for n in range(sys.maxunicode + 1) if not 0xD800 <= n < 0xE000)
    assert pc.utf8_split_whitespace([text]).flatten().to_pylist() == text.split()


@pytest.mark.parametrize(
    "pattern", ["vindor", "^ka ", "ri$", "a\\s+s", "(mu|lo){2}", "^$", "é", "", "zz"]
)
def test_grep(local, pattern):
    paths = [*sample(local, "grep"), local.file(b"\n\tvindor\\ \xff\ncaf\xc3\xa9 a\ns\n")]
    found = b"".join(local.parts("grep", paths, params={"pattern": pattern}))
    assert found == unix("grep", "-aE", pattern, stdin=joined(paths))


@pytest.mark.parametrize(
    "pattern",
    [
        *(f"^[[:{name}:]]$" for name in POSIX_CLASSES),
        *("[^[:digit:][:space:]]", "^[]x[:upper:]-]+$", r"\[[:x]", "[[:digit:]]{2}]", "[:a]"),
    ],
)
def test_grep_knows_the_posix_classes(local, pattern):
    text = b"".join(b"%c\n" % byte for byte in range(1, 256) if byte != 13) + b"12]\n[x\n]X-\n"
    found = b"".join(local.parts("grep", text, params={"pattern": pattern}))
    assert found == unix("grep", "-aE", pattern, stdin=text) != b""


@pytest.mark.parametrize("pattern", ["(", "[:digit:]", "[[:digits:]]", "[[=e=]]"])
def test_grep_refuses_a_bad_pattern(local, pattern):
    with pytest.raises(InvalidJob, match="not a regular expression"):
        local.run("grep", "a", params={"pattern": pattern})


SKEWS = {
    "random": lambda rng, n: rng.randbytes(rng.randrange(12)).translate(None, b"\r\n"),
    "sorted": lambda rng, n: b"%08d" % n,
    "one line": lambda rng, n: b"same" if rng.random() < 0.8 else b"%x" % rng.getrandbits(20),
    "long prefix": lambda rng, n: b"http://example.org/a/b/c/\t%d" % rng.paretovariate(0.3),
    "below LF": lambda rng, n: b"p" * 1030 * (n % 50 == 0) + bytes(rng.choices(b"\0\ta", k=n % 13)),
    "zeros": lambda rng, n: b"a" + b"\0" * rng.randrange(12),
}


@pytest.mark.parametrize("skew", SKEWS)
@pytest.mark.parametrize("packed", [False, True])
def test_sort_is_in_byte_order_and_balanced(local, skew, packed):
    rng = Random(4)
    data = b"".join(SKEWS[skew](rng, n) + b"\n" for n in range(20_000))
    path = local.file(gzip.compress(data), "a.gz") if packed else local.file(data)
    options = {"reducers": 5, "split_bytes": len(data) // 20, "memory_bytes": 64 << 20}
    parts = local.parts("sort", path, **options)
    assert b"".join(parts) == unix("sort", stdin=data)
    assert max(part.count(b"\n") for part in parts) < 1.15 * 20_000 / 5


def test_reverse_links(local):
    paths = [*sample(local, "reverse-links"), local.file("# From To\n\nalone\n1\t2\n")]
    lines = [line.split() for line in joined(paths).decode().split("\n") if line[:1] not in "#"]
    edges = {(line[0], target) for line in lines for target in line[1:]}
    found = table(local.text("reverse-links", paths))
    assert sorted((s, target) for target, sources in found for s in sources.split()) == sorted(
        edges
    )


def test_url_share(local):
    logs = sample(local, "url-share")
    mixed = local.file(
        '::1 - bob [10/Oct/2000:13:55:36 -0700] "POST /a?q=1 HTTP/2.0" 200 5 "/r" "A \\"b\\""\n'
        'site:80 10.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "GET /old" 200 5\n'
        '10.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "-" 408 0\n'
        '10.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "\\x16\\x03\\x01" 400 0\n'
        " http://bare.example/x \n\n/old\n"
    )
    urls = [line.split()[6] for line in joined(logs).decode().splitlines()]
    urls += ["/a?q=1", "/old", "http://bare.example/x", "/old"]
    ranked = sorted(Counter(urls).items(), key=lambda item: (-item[1], item[0]))
    finished = local.run("url-share", [*logs, mixed])
    assert finished.pairs == [(url, count / len(urls)) for url, count in ranked]
    assert finished.counters["lines_without_a_request"] == 2
    with pytest.raises(JobFailed, match="offset 3: this is neither a URL nor"):
        local.run("url-share", "/a\nsome other text\n")


def test_inverted_index(local):
    paths = sample(local, "inverted-index")
    texts = {str(path): path.read_text().split() for path in paths}
    found = table(local.text("inverted-index", paths, split_bytes=3000))
    assert {word: json.loads(files) for word, files in found} == {
        word: {path: words.count(word) for path, words in texts.items() if word in words}
        for word in set().union(*texts.values())
    }


def chord_km(a, b):
    """By way of vectors, not the haversine."""
    lat, lon = np.radians([a, b]).T
    u, v = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]).T
    return 6371.0088 * np.arctan2(np.linalg.norm(np.cross(u, v)), u @ v)


def test_nearest_agrees_with_a_search_of_everything_and_reads_less(local):
    rng = Random(5)
    places = [(rng.uniform(-90, 90), rng.uniform(-180, 180), "Cafe") for _ in range(150)]
    places += [(0, -179.9, "Edge"), (0, 170, "Edge"), (89.9, 170, "Pole"), (85, -10, "Pole")]
    places += [(90, 180, "Corner"), (-90, -180, "Corner"), (22.3, 39.1, "Tim Hortons")]
    text = "".join(f"[{lat}, {lon}] {name}\n" for lat, lon, name in places)
    grid = local.output("geo-grid", text, params={"degrees": 25})
    assert sorted(joined(grid.glob("cell_*")).decode().splitlines()) == sorted(text.splitlines())

    queries = [(0, 179.9, "Edge"), (89, -10, "Pole"), (-60, -120, "tim hortons"), (-90, 0, "")]
    queries += [(rng.uniform(-90, 90), rng.uniform(-180, 180), "Cafe") for _ in range(12)]
    for lat, lon, name in queries:
        found = local.run("nearest", grid, params={"lat": lat, "lon": lon, "name": name})
        named = [place for place in places if name.lower() in ("", place[2].lower())]
        best = min(named, key=lambda place: chord_km((lat, lon), place[:2]))
        km = pytest.approx(chord_km((lat, lon), best[:2]), abs=1e-6)
        assert found.pairs == [("[{}, {}] {}".format(*best), km)]
        assert name != "Cafe" or found.counters["map_input_records"] < len(places) / 4
    assert local.pairs("nearest", grid, params={"lat": 0, "lon": 0, "name": "Nowhere"}) == []


def test_nearest_never_opens_a_cell_that_it_does_not_need(local):
    grid = local.output("geo-grid", "[22.3, 39.1] Tim Hortons\n[29, 61] Other\n[-5, -5] Other\n")
    for cell in grid.glob("cell_*"):
        if "Other" in cell.read_text():
            cell.write_text("reading this would fail the job")
    [(place, _)] = local.pairs("nearest", grid, params={"lat": 22, "lon": 40})
    assert place == "[22.3, 39.1] Tim Hortons"


def test_geo_jobs_refuse_the_wrong_input(local):
    with pytest.raises(JobFailed, match=r"offset 9: this is not `\[latitude"):
        local.output("geo-grid", "[1, 2] a\n[91, 0] b\n")
    with pytest.raises(InvalidJob, match="run geo-grid"):
        local.run("nearest", "[1, 2] a\n", params={"lat": 0, "lon": 0})


def test_kmeans_follows_lloyds_algorithm(local):
    paths = sample(local, "kmeans")
    points = [tuple(map(float, line.split(b","))) for line in joined(paths).split()]
    centres = start = [[1.0, 1.0], [2.0, 1.0], [1.0, 2.0]]
    for _ in range(3):
        members = [[], [], []]
        for point in points:
            members[min(range(3), key=lambda n: math.dist(point, centres[n]))].append(point)
        centres = [[sum(axis) / len(m) for axis in zip(*m, strict=True)] for m in members]
    found = local.pairs("kmeans", paths, params={"centres": start, "iterations": 3})
    assert found == [
        (n, {"centre": pytest.approx(centres[n]), "points": len(members[n])}) for n in range(3)
    ]
    unaided = sorted(cluster["centre"] for _, cluster in local.pairs("kmeans", paths))
    assert np.allclose(unaided, [(0, 0), (4, 9), (10, 2)], atol=0.2)


@pytest.mark.parametrize(
    "text, message",
    [("x,y\n1,2\n", "no header"), ("1 2\n3\n4 5\n", "same number"), ("1,2\n1,2\n", "lower k")],
)
def test_kmeans_refuses_what_is_not_points(local, text, message):
    with pytest.raises((JobFailed, InvalidJob), match=message):
        local.run("kmeans", text)


@pytest.mark.parametrize(
    "params", [{"centres": "[1, 2]"}, {"centres": '["ab"]'}, {"iterations": 0}]
)
def test_kmeans_refuses_bad_parameters(local, params):
    with pytest.raises(InvalidJob, match=f"{next(iter(params))} must be"):
        local.run("kmeans", "1,2\n", params=params)
