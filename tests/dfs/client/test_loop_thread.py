"""Closing a connection that other threads are using."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dfs.client.loop_thread import LoopThread


def test_work_under_way_fails_as_later_work_does():
    background, begun = LoopThread(), threading.Event()

    async def endless():
        begun.set()
        await asyncio.Event().wait()

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(background.run, endless())
        begun.wait()
        background.close(asyncio.sleep(0))
        with pytest.raises(ValueError, match="is closed"):
            waiting.result()


def test_work_that_comes_during_the_closing_is_refused_and_not_left_waiting():
    background = LoopThread()

    async def last():
        with pytest.raises(ValueError, match="is closed"):
            await asyncio.to_thread(background.run, asyncio.sleep(0))
        await asyncio.to_thread(background.close, asyncio.sleep(0))

    background.close(last())
