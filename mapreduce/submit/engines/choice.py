"""Opening the engine that the user chose. Each is imported only then, as some load slowly."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING

import dfs
from mapreduce.errors import InvalidJob
from mapreduce.submit.engines.interface import Engine, Watcher

if TYPE_CHECKING:
    from dfs.filesystem import FileSystem


@contextlib.contextmanager
def open_engine(choice: "str | FileSystem", master: str | None = None) -> Iterator[Engine]:
    """Each is imported only if chosen: the local engine has no use for an HTTP client."""
    name = choice if isinstance(choice, str) else "spark" if master else "cluster"
    check_choice(name, master)
    if name == "local":
        from mapreduce.submit.engines.local import LocalEngine

        with contextlib.closing((local := LocalEngine()).storage):
            yield local
        return
    from mapreduce.submit.engines.staging import StagingEngine

    with dfs.connect() if isinstance(choice, str) else contextlib.nullcontext(choice) as fs:
        engine = engine_on(fs, spark=name == "spark", master=master)
        with contextlib.closing(StagingEngine(fs, engine)) as staging:
            yield staging


def check_choice(name: str, master: str | None) -> None:
    if name not in ("cluster", "local", "spark"):
        raise InvalidJob(f"there is no engine called {name!r}; choose cluster, local or spark")
    if master and name != "spark":
        raise InvalidJob(f"the master {master} is of use only to Spark; add --engine spark")
    if name == "spark" and not importlib.util.find_spec("pyspark"):
        raise InvalidJob(
            "the Spark engine needs PySpark; in Cairn's folder, pip install '.[spark]'"
        )


def engine_on(
    fs: "FileSystem", *, spark: bool, master: str | None, watch: Watcher | None = None
) -> Engine:
    if spark:
        from mapreduce.submit.engines.spark.driver import SparkEngine

        return SparkEngine(fs, master, watch)
    from mapreduce.submit.engines.cluster import ClusterEngine

    return ClusterEngine(fs, watch)
