"""Commands that run and watch MapReduce jobs."""

PANEL = "Jobs"  # The heading of these commands in `dfs --help`.
