"""Bringing the winners' files together in one folder, which a single rename can then publish."""

from dfs.client.client import Client
from dfs.client.uploads import Upload
from dfs.protocol import paths
from dfs.protocol.tasks import map_concurrently
from mapreduce.plan.jobs import JobRun

GATHERED = "output"
RENAMES_IN_FLIGHT = 16


async def gather(client: Client, upload: Upload, job: JobRun) -> int:
    """Fill the folder `GATHERED` of the job's upload, and return its id. Safe to repeat."""
    folder = f"{upload.folder}/{GATHERED}"
    await client.mkdir(folder)
    there = {paths.name(entry.path) for entry in await client.listdir(folder, exact=False)}

    async def bring(part: str) -> None:
        await client.rename(part, paths.join(folder, paths.name(part)))

    waiting = [part for part in job.parts() if paths.name(part) not in there]
    await map_concurrently(waiting, bring, limit=RENAMES_IN_FLIGHT)
    if job.spec.settings.success_marker and "_SUCCESS" not in there:
        await upload.add([client.new_file(f"{GATHERED}/_SUCCESS", None, None)])
    return (await client.stat(folder, exact=False)).id
