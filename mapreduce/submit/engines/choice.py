"""Opening the engine that the user chose. Each is imported only then, as some load slowly."""

import contextlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import dfs
from mapreduce.errors import InvalidJob
from mapreduce.submit.engines.interface import Engine, Watcher

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem


@contextlib.contextmanager
def open_engine(choice: "str | FileSystem", master: str | None = None) -> Iterator[Engine]:
    """Open the engine of this name, or the one on this connection."""
    name = choice if isinstance(choice, str) else "spark" if master else "cluster"
    check_choice(name, master)
    if name == "local":
        from mapreduce.submit.engines.local import LocalEngine

        with contextlib.closing((local := LocalEngine()).storage):
            yield local
        return
    with (
        dfs.connect() if isinstance(choice, str) else contextlib.nullcontext(choice) as fs,
        open_engine_on(fs, name, master) as engine,
    ):
        yield engine


@contextlib.contextmanager
def open_engine_on(
    fs: "FileSystem",
    name: str,
    master: str | None,
    *,
    watch: Watcher | None = None,
    say: Callable[[str], None] = lambda _: None,
    plain_is_local: bool = False,
) -> Iterator[Engine]:
    """Open the cluster's engine or Spark's on a connection, with staging for other stores' files.

    `watch` is shown the job's status as it changes, and `say` is told what is being copied.
    """
    from mapreduce.submit.engines.staging import StagingEngine

    engine = _engine_on(fs, spark=name == "spark", master=master, watch=watch)
    with contextlib.closing(
        StagingEngine(fs, engine, say, plain_is_local=plain_is_local)
    ) as staging:
        yield staging


def check_choice(name: str, master: str | None) -> None:
    """Raise unless there is such an engine, it is installed, and `master` applies to it."""
    if name not in ("cluster", "local", "spark"):
        raise InvalidJob(f"there is no engine called {name!r}; choose cluster, local or spark")
    if master and name != "spark":
        raise InvalidJob(f"the master {master} is of use only to Spark; add --engine spark")
    if name == "spark" and not importlib.util.find_spec("pyspark"):
        raise InvalidJob(
            "the Spark engine needs PySpark; in Cairn's folder, pip install '.[spark]'"
        )


def _engine_on(
    fs: "FileSystem", *, spark: bool, master: str | None, watch: Watcher | None = None
) -> Engine:
    if spark:
        from mapreduce.submit.engines.spark.driver import SparkEngine

        return SparkEngine(fs, master, watch)
    from mapreduce.submit.engines.cluster import ClusterEngine

    return ClusterEngine(fs, watch)
