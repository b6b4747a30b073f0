"""The demos. Each is a short script for a `Stage`, and its docstring is its claim."""

from course.demos import appends, compute, failures, files
from course.demos.stage import Demo

_IN_ORDER = [
    Demo(files.write_path),
    Demo(failures.re_replication, fast_timers=True),
    Demo(files.garbage_collection),
    # With as many servers as replicas, repair has nowhere to go and stays out of the story.
    Demo(appends.stale_replica, chunkservers=3, fast_timers=True),
    Demo(failures.corruption, chunkservers=3, fast_timers=True),
    Demo(failures.master_recovery),
    Demo(failures.failover, chunkservers=3, shadows=1, fast_timers=True),
    Demo(appends.lease_expiry, chunkservers=3, fast_timers=True),
    Demo(appends.record_append, chunkservers=3),
    Demo(files.rebalance),
    Demo(files.snapshot),
    Demo(compute.locality, jobs=True),
    Demo(compute.combiner, chunkservers=3, jobs=True),
    Demo(compute.straggler, chunkservers=3, jobs=True),
    Demo(compute.worker_failure, chunkservers=3, jobs=True, fast_timers=True),
]
DEMOS = {demo.name: demo for demo in _IN_ORDER}
