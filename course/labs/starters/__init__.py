"""The files that `dfs lab start` hands out. Each runs, and each misses its goals."""
