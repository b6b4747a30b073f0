"""Commands that report on files, or change their attributes."""

PANEL = "About files"  # The heading of these commands in `dfs --help`.
