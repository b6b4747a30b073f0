"""Cairn's own packages, which never travel with a job and are left out of its tracebacks."""

from pathlib import Path

CAIRN_PACKAGES = (
    *("chunkserver", "cli", "course", "deploy", "dfs"),
    *("gateway", "mapreduce", "namenode", "simulator"),
)
CAIRN_FOLDERS = frozenset(Path(__file__).parents[2] / package for package in CAIRN_PACKAGES)

# A job imports these two to use Cairn, so a user's module cannot replace them. For a user's
# mapreduce.py, see users_mapreduce.py.
PUBLIC_PACKAGES = ("mapreduce", "dfs")
EXAMPLES_PACKAGE = "mapreduce.examples"
