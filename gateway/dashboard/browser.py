"""Opening a secret link in a browser, whose arguments any user of the machine can read.

The browser is given a private page that leads on to the link. It lies in the home folder, since a
browser from a Snap package can read neither /tmp nor hidden folders, and is soon removed.
"""

import html
import os
import subprocess
import sys
import tempfile
import threading
import time
import webbrowser
from pathlib import Path

PAGE_SECONDS = 30.0  # For the browser to start.


def open_link(link: str) -> None:
    """Open a link in the user's browser, from a child process that outlives this one.

    The child gets no TERM, so that `webbrowser` does not start a text browser such as lynx.
    """
    opener = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env={k: v for k, v in os.environ.items() if k not in ("TERM", "DFS_TOKEN")},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert opener.stdin
    with opener.stdin:
        opener.stdin.write(link.encode())


def _show(link: str) -> None:
    with tempfile.NamedTemporaryFile(prefix="cairn-", suffix=".html", dir=Path.home()) as page:
        page.write(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">'.encode())
        page.flush()
        # For some browsers, `open` returns only when they are closed.
        address = Path(page.name).as_uri()
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        time.sleep(PAGE_SECONDS)


if __name__ == "__main__":
    _show(sys.stdin.read())
