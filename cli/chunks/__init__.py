"""Commands that show and look after chunks and their replicas."""

PANEL = "Chunks and replicas"  # The heading of these commands in `dfs --help`.
