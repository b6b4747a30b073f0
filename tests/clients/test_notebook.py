"""Jobs written in the cells of a real Jupyter kernel."""

from jupyter_client.manager import start_new_kernel

CELLS = [
    "import collections, mapreduce\nDAY = '1'\nHit = collections.namedtuple('Hit', 'day')",
    """class OfTheDay(mapreduce.Job):
    def mapper(self, offset, line):
        if line == DAY:
            yield 1 / int(line), Hit(line)""",
    "DAY = '2'\nprint(mapreduce.run(OfTheDay, INPUT, reducers=1).pairs)",
    "DAY = '0'\nmapreduce.run(OfTheDay, INPUT, map_tries=1)",
]


def test_a_job_from_a_notebook(cluster, fs, root, tmp_path):
    fs.write_bytes(f"{root}/in", b"0\n1\n2\n")
    env = cluster.env | {"IPYTHONDIR": str(tmp_path)}
    manager, kernel = start_new_kernel(env=env, cwd=tmp_path)
    printed = []

    def collect(message):
        printed.append(message["content"].get("text", ""))

    try:
        for cell in [f"INPUT = '{root}/in'", *CELLS]:
            reply = kernel.execute_interactive(cell, output_hook=collect, timeout=60)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(printed) == "[(0.5, Hit(day='2'))]\n"
    assert "line 4, in mapper\n    yield 1 / int(line), Hit(line)" in reply["content"]["evalue"]
