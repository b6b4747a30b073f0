"""The copy tool: `put`, `get` and `cp` of whole trees, built on the client in `dfs.client`."""
