"""Commands for the course: demos and labs."""

PANEL = "Learning"  # The heading of these commands in `dfs --help`.
