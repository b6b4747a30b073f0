"""How fast lost replicas are made again."""

import statistics
import time

from benchmarks.harness import GIB, MIB, Bench, report, timed


def copy_rate(bench: Bench) -> None:
    """Repair after a chunkserver dies, beside the put that wrote the file."""
    rounds = [_put_kill_repair(bench) for _ in range(bench.rounds)]
    put, repair = (statistics.median(rates) / MIB for rates in zip(*rounds, strict=True))
    report(
        "repair",
        f"copies {repair:,.0f} MiB/s; put stores {put:,.0f} MiB/s of file, three times over: "
        f"{repair / put:.2f} times as fast",
        target="0.5",
        met=repair / put >= 0.5,
    )


def _put_kill_repair(bench: Bench) -> tuple[float, float]:
    """Fast timers only shorten the wait for the verdict. The clock starts when it has fallen."""
    source = bench.random_file(GIB)
    with bench.cluster(fast_timers=True) as cairn, cairn.connect() as fs:
        put_seconds = timed(lambda: cairn.dfs("put", source, "/file"))
        victim = max(fs.admin.status().servers, key=lambda server: server.stored_bytes)
        cairn.kill([victim.peer.id])
        while not (verdicts := [e for e in fs.admin.events().events if e.what == "server dead"]):
            time.sleep(0.05)
        while not fs.fsck().healthy:
            time.sleep(0.05)
        repair_seconds = time.time() - verdicts[0].time
        if not fs.fsck(deep=True).healthy:
            raise AssertionError("the copies differ from the originals")
    return GIB / put_seconds, victim.stored_bytes / repair_seconds


BENCHMARKS = {"repair": copy_rate}
