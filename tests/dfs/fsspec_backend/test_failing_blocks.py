"""A `with` block that fails stores nothing, however it comes to close the file."""

import asyncio
import contextlib
import io

import fsspec
import pytest

from dfs.fsspec_backend import CairnFileSystem

pytestmark = pytest.mark.filterwarnings("ignore:.*was not stored")


class Failure(Exception):
    pass


def fail():
    raise Failure


def in_exit_stack(file, end):
    with contextlib.ExitStack() as stack:
        stack.enter_context(file).write(b"new")
        end()


def in_exit_stack_whose_callback_ends_it(file, end):
    with contextlib.ExitStack() as stack:
        stack.enter_context(file).write(b"new")
        stack.callback(end)


def in_closing(file, end):
    with contextlib.closing(file.__enter__()) as opened:
        opened.write(b"new")
        end()


def in_text_wrapper(file, end):
    with io.TextIOWrapper(file.__enter__(), "ascii") as text:
        text.write("new")
        end()


def in_generator(file, end):
    @contextlib.contextmanager
    def managed():
        opened = file.__enter__()
        try:
            yield opened
        finally:
            opened.close()

    with managed() as opened:
        opened.write(b"new")
        end()


async def in_async_exit_stack(file, end):
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(file).write(b"new")
        stack.push_async_callback(asyncio.sleep, 0)
        end()


async def in_async_generator(file, end):
    @contextlib.asynccontextmanager
    async def managed():
        opened = file.__enter__()
        try:
            yield opened
        finally:
            await asyncio.sleep(0)
            opened.close()

    async with managed() as opened:
        opened.write(b"new")
        end()


async def in_async_exit_stack_whose_task_ends_it(file, end):
    async def task():
        end()

    async with contextlib.AsyncExitStack() as stack:
        opened = file.__enter__()
        stack.callback(opened.close)
        (await stack.enter_async_context(asyncio.TaskGroup())).create_task(task())
        opened.write(b"new")


BLOCKS = [value for name, value in list(globals().items()) if name.startswith("in_")]


def run(block, file, end):
    if work := block(file, end):
        asyncio.run(work)


@pytest.fixture
def options(cluster):
    return {"endpoint_url": cluster.fs.url, "token": cluster.local.token()}


@pytest.fixture(params=["fsspec", "fsspec.open"])
def opener(request, options):
    return {
        "fsspec": lambda path: CairnFileSystem(**options).open(path, "wb"),
        "fsspec.open": lambda path: fsspec.open(f"dfs://{path}", "wb", **options),
    }[request.param]


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_stores_its_file_only_if_it_ends_well(fs, root, uploads, opener, block):
    fs.write_bytes(path := f"{root}/a", b"old")
    with pytest.raises((Failure, ExceptionGroup)):
        run(block, opener(path), fail)
    assert (fs.read_bytes(path), uploads()) == (b"old", [])
    try:
        fail()
    except Failure:  # That an error is being handled proves nothing.
        run(block, opener(path), lambda: None)
    assert fs.read_bytes(path) == b"new"


def test_a_cancelled_task_stores_nothing(fs, root, opener):
    async def write():
        async with asyncio.timeout(0), contextlib.AsyncExitStack() as stack:
            stack.enter_context(opener(f"{root}/a")).write(b"half")
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(write())
    assert fs.listdir(root) == []


@pytest.mark.parametrize("compression", ["zip", "bz2", "xz"])
@pytest.mark.parametrize("mode", ["wb", "wt"])
def test_no_compressor_stores_half_a_file(fs, root, options, compression, mode):
    path = f"dfs://{root}/a"
    with pytest.raises(Failure), fsspec.open(path, mode, compression, **options) as file:
        file.write(b"half" if mode == "wb" else "half")
        fail()
    del file
    assert fs.listdir(root) == []


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cache_uploads_a_report_of_a_failure_but_not_the_failed_file(
    fs, root, options, tmp_path, cache
):
    def write(name, end):
        chained = {"dfs": options, cache: {"cache_storage": str(tmp_path)}}
        with fsspec.open(f"{cache}::dfs://{root}/{name}", "wb", **chained) as file:
            file.write(b"new")
            end()

    with (
        pytest.warns(RuntimeWarning, match="half was not stored"),
        pytest.raises(Failure),
        contextlib.ExitStack() as stack,
    ):
        stack.callback(write, "report", lambda: None)
        write("half", fail)
    assert [entry.path for entry in fs.listdir(root)] == [f"{root}/report"]


def on_purpose_in_its_own_block(file):
    @contextlib.contextmanager
    def logging():
        with file as opened, contextlib.suppress(Failure):
            yield opened

    with logging() as opened:
        opened.write(b"new")
        fail()


def on_purpose_in_a_stack_that_swallows(file):
    with contextlib.ExitStack() as stack:
        stack.enter_context(file).write(b"new")
        stack.enter_context(contextlib.suppress(Failure))
        fail()


def on_purpose_in_a_task_at_shutdown(file):
    async def sink():
        (opened := file.__enter__()).write(b"new")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            opened.close()

    async def main():
        main.task = asyncio.create_task(sink())
        await asyncio.sleep(0)
        fail()

    with contextlib.suppress(Failure):
        asyncio.run(main())


@pytest.mark.parametrize(
    "use", [value for name, value in list(globals().items()) if name.startswith("on_purpose")]
)
def test_a_failure_elsewhere_does_not_cost_a_file(fs, root, opener, use):
    use(opener(f"{root}/a"))
    use(fs.open(f"{root}/b", "wb"))
    assert fs.read_bytes(f"{root}/a") == fs.read_bytes(f"{root}/b") == b"new"


def test_a_plain_close_stores_with_the_library_and_warns_with_fsspec(fs, root, opener):
    with pytest.raises(Failure):
        in_generator(fs.open(f"{root}/a", "wb"), fail)
    with pytest.warns(RuntimeWarning, match="b was not stored"), pytest.raises(Failure):
        in_generator(opener(f"{root}/b"), fail)
    assert [entry.path for entry in fs.listdir(root)] == [f"{root}/a"]
