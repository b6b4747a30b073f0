"""Which writer goes with which kind of store."""

from dfs.transfer.plan import CopyPlan
from dfs.transfer.stores.cluster import ClusterStore
from dfs.transfer.stores.local import LocalStore
from dfs.transfer.stores.remote import RemoteStore, S3Store
from dfs.transfer.writers.cluster import ClusterWriter
from dfs.transfer.writers.local import LocalWriter
from dfs.transfer.writers.remote import RemoteWriter, S3Writer
from dfs.transfer.writers.writer import TargetWriter


def writer_for(plan: CopyPlan) -> TargetWriter:
    match plan.target_store:
        case ClusterStore() as store:
            return ClusterWriter(plan, store.client)
        case LocalStore() as store:
            return LocalWriter(plan, store.disk)
        case S3Store() as store:
            return S3Writer(plan, store)
        case RemoteStore() as store:
            return RemoteWriter(plan, store)
    raise TypeError(f"no writer for {type(plan.target_store).__name__}")
