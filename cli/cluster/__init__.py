"""Commands that start, check and administer a cluster."""

PANEL = "Cluster"  # The heading of these commands in `dfs --help`.
