"""Commands for files that are appended to."""

PANEL = "Files that grow"  # The heading of these commands in `dfs --help`.
