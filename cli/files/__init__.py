"""Commands that store, fetch, list, move and delete files."""

PANEL = "Files"  # The heading of these commands in `dfs --help`.
