"""Many calls on one connection: the real client and server, on the simulated network."""

import asyncio
from types import SimpleNamespace

import pytest

from dfs.protocol import call_client, call_server, frames, greeting
from dfs.protocol.auth import Credentials
from dfs.protocol.dispatch import Route
from dfs.protocol.errors import AccessDenied, DfsError, NotFound, ProtocolError, Unreachable
from dfs.protocol.framed_stream import FramedStream
from dfs.protocol.multiplexer import CALL_NUMBER, MAX_CALLS_IN_FLIGHT, MAX_REQUEST_BYTES
from dfs.protocol.requests import Request, encode
from dfs.protocol.tasks import result_or_error
from simulator.world.loop import Process


class Echo(Request[str], tag="Echo"):
    text: str
    seconds: float = 0
    times: int = 1


class Unknown(Request[None], tag="Unknown"):
    pass


def start(sim):
    """A server, and a client of it. `begun` and `ended` list what the handler has seen."""
    world = SimpleNamespace(begun=[], ended=[], process=Process(sim.loop, "server"))

    async def echo(request, caller):
        world.begun.append(request.text)
        await asyncio.sleep(request.seconds)
        world.ended.append(request.text)
        if error := {"missing": NotFound, "bug": KeyError}.get(request.text):
            raise error(request.text)
        return request.text * request.times

    world.server, world.client = sim.host(world.process), sim.host(Process(sim.loop, "client"))
    sim.fabric.serve_calls(world.process, world.server, [Route(Echo, echo)])
    world.call = lambda request, seconds=10: world.client.call("server", request, seconds)
    world.connections = lambda: list(sim.fabric.streams_of(world.process))
    return world


def numbered(request, count):
    return b"".join(frames.frame(CALL_NUMBER.pack(n) + encode(request)) for n in range(count))


async def greeted(world):
    stream = await world.client.network.connect("server", 10)
    await FramedStream(stream).call(greeting.Hello(world.client.credentials))
    return stream


async def test_calls_share_a_connection_and_overtake_each_other(sim):
    world, texts = start(sim), [str(n) for n in range(100)]
    calls = [world.call(Echo(text, 1 - int(text) / 100)) for text in texts]
    assert await asyncio.gather(*calls) == texts
    assert world.ended == texts[::-1]
    assert len(world.connections()) == 1


@pytest.mark.parametrize(
    ("bad", "error", "complaint"),
    [
        (Echo("missing"), NotFound, "missing"),
        (Echo("bug"), DfsError, "the server failed with KeyError"),
        (Echo("slow", 3), Unreachable, "does not answer"),
        (Unknown(), ProtocolError, "malformed message"),
        (Echo("x" * 1000, times=2), ProtocolError, "the answer is over the limit"),
        (Echo("x" * MAX_REQUEST_BYTES), ProtocolError, "the request is over the limit"),
    ],
)
async def test_an_error_or_a_timeout_ends_only_its_call(sim, monkeypatch, bad, error, complaint):
    monkeypatch.setattr(call_server, "MAX_REPLY_BYTES", 1500)
    world = start(sim)
    other = asyncio.ensure_future(world.call(Echo("other", 5)))
    with pytest.raises(error, match=complaint):
        await world.call(bad, 1)
    assert await other == "other"
    assert await world.call(Echo("next")) == "next"
    assert len(sim.fabric.bugs) == (bad == Echo("bug"))
    sim.fabric.bugs.clear()


async def test_an_answer_may_be_larger_than_any_request(sim):
    assert (
        len(await start(sim).call(Echo("x", times=frames.MAX_BODY_BYTES + 1))) > MAX_REQUEST_BYTES
    )


async def test_a_dead_connection_fails_its_calls_at_once_and_the_server_finishes_them(sim):
    world = start(sim)
    calls = asyncio.gather(*(result_or_error(world.call(Echo(text, 5))) for text in "ab"))
    await asyncio.sleep(1)
    world.connections()[0].end()
    first, second = await calls
    assert type(first) is type(second) is Unreachable and first is not second
    assert not world.ended
    assert await world.call(Echo("c", 5)) == "c"
    assert world.ended == ["a", "b", "c"]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_connection_on_which_a_call_was_given_up_is_not_used_again(sim, is_cancelled):
    world = start(sim)
    await world.call(Echo("a"))
    [first] = world.connections()
    with pytest.raises(TimeoutError if is_cancelled else Unreachable):
        await asyncio.wait_for(world.call(Echo("b", 9), 2), 1 if is_cancelled else 3)
    await world.call(Echo("c"))
    await asyncio.sleep(1)
    assert len(world.connections()) == 1 and first not in world.connections()


async def test_more_calls_than_a_connection_takes_do_not_wait_for_the_others(sim):
    world = start(sim)
    slow = asyncio.gather(*(world.call(Echo("slow", 5)) for _ in range(MAX_CALLS_IN_FLIGHT)))
    await asyncio.sleep(1)
    assert await world.call(Echo("quick"), 1) == "quick"
    await slow


async def test_a_server_runs_only_so_many_calls_of_one_connection(sim):
    world = start(sim)
    await (await greeted(world)).send(numbered(Echo("a", 2), MAX_CALLS_IN_FLIGHT + 10))
    await asyncio.sleep(1)
    assert len(world.begun) == MAX_CALLS_IN_FLIGHT
    await asyncio.sleep(4)
    assert len(world.ended) == MAX_CALLS_IN_FLIGHT + 10


async def test_connections_are_bounded_in_number_and_closed_when_idle(sim):
    world = start(sim)
    for user in range(call_client.MAX_KEPT_CONNECTIONS + 5):
        world.client.credentials = Credentials(world.client.credentials.token, str(user))
        await world.call(Echo("a"))
    await asyncio.sleep(1)
    assert len(world.connections()) == call_client.MAX_KEPT_CONNECTIONS
    await asyncio.sleep(2 * call_client.IDLE_SECONDS)
    assert not world.connections()


async def test_a_server_drops_an_idle_caller_but_not_one_that_waits_for_an_answer(sim):
    world, long = start(sim), 3 * greeting.IDLE_SECONDS
    await greeted(world)
    assert await world.call(Echo("a", long), long + 1) == "a"
    assert len(world.connections()) == 1


async def test_a_retired_token_is_refused_on_an_open_connection(sim):
    world = start(sim)
    await world.call(Echo("a"))
    world.server.credentials = Credentials("new", "server")
    with pytest.raises(AccessDenied):
        await world.call(Echo("b"))
    assert world.begun == ["a"]


@pytest.mark.parametrize(
    "junk",
    [frames.frame(b"short"), numbered(Echo("a"), 1)[:-1] + b"?", numbered(Echo("a"), 1)[:-1]],
)
async def test_a_frame_that_is_bad_or_never_ends_closes_the_connection(sim, junk):
    world = start(sim)
    await (await greeted(world)).send(junk)
    await asyncio.sleep(sim.timers.silence_seconds + 1)
    assert not world.connections() and not world.begun


async def test_on_a_bad_network_every_answer_is_that_of_its_own_call(sim):
    """This also shows that the simulator still loses, repeats and delays calls."""
    world = start(sim)
    sim.fabric.loss = sim.fabric.repetition = sim.fabric.lateness = 0.1
    given_up, answered = {}, []

    async def keep_calling(name):
        for text in (f"{name}{n}" for n in range(50)):
            try:
                answered.append((await world.call(Echo(text, sim.rng.random()), 2), text))
            except Unreachable:
                given_up[text] = text in world.begun

    await asyncio.gather(*map(keep_calling, "abcd"))
    await asyncio.sleep(30)
    assert len(answered) > 50 and all(answer == text for answer, text in answered)
    assert any(text not in world.begun for text in given_up), "none was lost"
    assert any(text in world.begun for text, was in given_up.items() if not was), "none was late"
    assert len(set(world.begun)) < len(world.begun), "none was repeated"
