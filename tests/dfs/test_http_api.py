"""The JSON door of a real namenode and job master."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from dfs.protocol.events import handle_name
from dfs.protocol.messages.cluster import GetClusterInfo
from dfs.protocol.multiplexer import MAX_REQUEST_BYTES
from dfs.runtime.urls import parse_url
from tests.support import DFS, wait_for
from tests.test_manual import commands

PAGE = Path(__file__).parents[2] / "docs/api.md"


@pytest.fixture(scope="module")
def api(cluster):
    headers = {"authorization": f"Bearer {cluster.local.token()}"}
    with httpx.Client(base_url=cluster.fs.url, headers=headers, trust_env=False) as client:
        client.timeout = 60
        yield client


def numbers_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(item)
    elif isinstance(value, int):
        yield value


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="needs curl and jq")
def test_the_lines_in_the_manual_work(cluster, fs):
    env = {"PATH": f"{Path(DFS).parent}:{cluster.env['PATH']}", "DFS_URL": fs.url}
    script = "\n".join(c + " >&2" * c.startswith("dfs run") for c in commands(PAGE))
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=cluster.env | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    status, chunk, job = map(json.loads, re.findall(r"(?ms)^\{.*?^\}", done.stdout))
    assert status == {"type": "file", "size": 19, "replication": 3}
    assert chunk["handle"] == handle_name(fs.locate("/api-demo/hamlet.txt").chunks[0].handle)
    assert len(chunk["servers"]) == 3
    assert job["state"] == "succeeded"


def test_the_description_and_the_manual_list_the_same_calls(api, fs):
    jobmaster = wait_for(lambda: fs.call(GetClusterInfo()).services.get("jobmaster"))
    described = [api.get(f"{url}/openapi.json") for url in (fs.url, jobmaster)]
    table = re.search(r"(?s)\| Node \|.*?\n\n", PAGE.read_text())[0]
    tags = {path.removeprefix("/api/") for each in described for path in each.json()["paths"]}
    assert tags == set(re.findall(r"`(\w+)`", table))
    for each in described:
        schemas = each.json()["components"]["schemas"]
        assert set(re.findall(r'"#/components/schemas/([^"]+)"', each.text)) <= set(schemas)
    lookup = described[0].json()["components"]["schemas"]["LocateChunk"]
    assert (lookup["required"], lookup["properties"]["handle"]["type"]) == (["handle"], "string")


def test_a_change_has_its_owner_and_can_be_retried(api, fs, root):
    body = {"path": f"{root}/a", "parents": False, "request_id": root}
    for _ in range(2):
        reply = api.post("/api/MakeFolder", json=body, headers={"cairn-user": "zo%C3%AB"})
        assert (reply.status_code, reply.json()) == (200, None)
    assert fs.stat(f"{root}/a").owner == "zoë"
    del body["request_id"]
    reply = api.post("/api/MakeFolder", json=body)
    assert (reply.status_code, reply.json()["kind"]) == (409, "AlreadyExists")
    assert 'call="MakeFolder",outcome="AlreadyExists"' in api.get("/metrics").text


def test_no_answer_has_a_number_that_a_json_reader_would_round(api, fs, root):
    fs.write_bytes(f"{root}/a", b"x")
    handle = handle_name(fs.locate(f"{root}/a").chunks[0].handle)
    for tag, body in {
        "SurveyFile": {"path": f"{root}/a"},
        "ReadStory": {"handle": handle},
        "ReadEvents": {},
    }.items():
        reply = api.post(f"/api/{tag}", json=body)
        assert reply.status_code == 200 and handle in reply.text, tag
        assert max(numbers_in(reply.json())) <= 2**53


@pytest.mark.parametrize(
    ("tag", "body", "status", "complaint"),
    [
        ("Stat", "{", 400, "Stat: "),
        ("Stat", "[]", 400, "Expected `object`"),
        ("Stat", b'{"paths": ["\xff"]}', 400, "Stat: "),
        ("Stat", '{"paths": ' + "[" * 100_000, 400, "Stat: "),
        ("Stat", "", 400, "missing required field `paths`"),
        ("Stat", '{"paths": "/"}', 400, "Expected `array`"),
        ("Stat", '{"paths": [], "request": "Delete"}', 400, "no field 'request'"),
        ("Delete", '{"paths": [], "recursve": true}', 400, "no field 'recursve'"),
        ("SetAttributes", f'{{"path": "/", "mode": {2**70}}}', 400, "SetAttributes: "),
        ("MakeFolder", '{"path": "/a/../b", "parents": true}', 400, "/a/../b"),
        ("LocateChunk", '{"handle": 7}', 400, "16 hexadecimal digits"),
        ("LocateChunk", '{"handle": "0000000000000007"}', 404, "0000000000000007"),
        ("ListFolder", '{"path": "/nothing-here"}', 404, "/nothing-here"),
        ("Heartbeat", "{}", 404, "/openapi.json"),
        ("Stat", iter([bytes(MAX_REQUEST_BYTES), b" "]), 413, "at most"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str | bytes | int) else "chunked",
)
def test_a_bad_call_gets_a_fitting_status_and_says_why(api, tag, body, status, complaint):
    reply = api.post(f"/api/{tag}", content=body)
    assert reply.status_code == status
    assert complaint in reply.json()["message"]


def test_there_is_no_page_that_loads_scripts_and_no_call_by_get(api):
    assert [api.get(p).status_code for p in ("/docs", "/redoc", "/api/Stat")] == [404, 404, 405]


def test_an_id_that_another_call_has_used_is_no_retry(api, fs, root):
    same = {"request_id": "1" * 64}
    api.post("/api/MakeFolders", json=same | {"paths": [f"{root}/a", f"{root}/b"]})
    api.post("/api/Rename", json=same | {"source": f"{root}/a", "target": f"{root}/c"})
    deleted = api.post("/api/Delete", json=same | {"paths": [f"{root}/b"], "recursive": True})
    assert deleted.json() == [None]
    assert [entry.path for entry in fs.listdir(root)] == [f"{root}/c"]


def test_an_answer_that_is_too_large_for_json_is_refused(api, fs, root):
    fs.write_bytes(f"{root}/a", bytes(100 << 10), chunk_size=1 << 10)
    assert api.post("/api/Locate", json={"paths": [f"{root}/a"] * 10}).status_code == 200
    reply = api.post("/api/Locate", json={"paths": [f"{root}/a"] * 500})
    assert (reply.status_code, "too large" in reply.json()["message"]) == (400, True)


def test_a_request_that_offers_another_protocol_keeps_its_body(api):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": ""}
    assert api.post("/api/Stat", json={"paths": ["/"]}, headers=offer).json()[0]["path"] == "/"


def test_an_offer_that_arrives_in_pieces_is_refused(cluster, fs):
    where = parse_url(fs.url)
    second = b"POST /api/Stat HTTP/1.1\r\nConnection: upgrade\r\nUpg"
    with socket.create_connection((where.host, where.port), timeout=30) as connection:
        connection.sendall(b"GET /first HTTP/1.1\r\nhost: x\r\n\r\n" + second)
        assert connection.recv(12) == b"HTTP/1.1 403"  # So the node has read this much.
        connection.sendall(b"rade: h2c\r\nContent-Length: 2\r\n\r\n{}")
        assert b"without an Upgrade header" in connection.makefile("rb").read()
