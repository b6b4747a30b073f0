"""`dfs ui`: what the browser is given, and what it is told of failures."""

import re
import socket
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx
import pytest

from dfs.protocol.auth import Credentials
from dfs.protocol.errors import DfsError, NoCluster
from gateway.dashboard.sign_in import sign_in_link
from tests.support import wait_for


def test_the_browser_gets_its_own_link_in_a_private_page_not_an_argument(cluster, tmp_path):
    browser, seen = tmp_path / "browser", tmp_path / "seen"
    # The page is soon removed, so this keeps a second name for it.
    browser.write_text(f'#!/bin/sh\nln "$HOME"/*.html {tmp_path}/page\necho "$@" > {seen}\n')
    browser.chmod(0o700)
    printed = cluster.out("ui", env={"BROWSER": str(browser), "HOME": str(tmp_path)}).strip()
    given = urlsplit(wait_for(lambda: seen.exists() and seen.read_text().strip()))
    assert (given.scheme, given.fragment, Path(unquote(given.path)).parent) == (
        "file",
        "",
        tmp_path,
    )
    assert (tmp_path / "page").stat().st_mode & 0o777 == 0o600
    [opened] = re.findall('url=(.*)"', (tmp_path / "page").read_text())
    for link in (opened, printed):
        url, _, ticket = link.partition("/#ticket=")
        headers = {"cairn-ticket": ticket}
        answer = httpx.post(f"{url}/api/session", headers=headers, trust_env=False, timeout=60)
        assert answer.status_code == 200


def test_each_failure_is_named(cluster):
    good, gateway = Credentials(cluster.local.token(), "me"), cluster.local.report().gateway_url
    with pytest.raises(DfsError, match="refused the token"):
        sign_in_link(gateway, Credentials("wrong", "me"))
    with pytest.raises(DfsError, match="not as a running gateway"):
        sign_in_link(cluster.fs.url, good)
    with socket.socket() as deaf, pytest.raises(NoCluster, match="no gateway answers"):
        deaf.bind(("127.0.0.1", 0))
        sign_in_link(f"http://127.0.0.1:{deaf.getsockname()[1]}", good)


def test_a_failure_of_the_gateways_own_disk_is_named(cluster, root):
    url, folder = cluster.local.report().gateway_url, Path(cluster.node("gw1").dir)
    headers = {"authorization": f"Bearer {cluster.local.token()}"}
    away = folder.rename(folder.with_name("away"))
    try:
        upload = f"{url}/api/files?path={root}/a"
        answer = httpx.put(upload, content=b"1", headers=headers, trust_env=False, timeout=60)
    finally:
        away.rename(folder)
    assert "its disk failed" in answer.json()["message"]
