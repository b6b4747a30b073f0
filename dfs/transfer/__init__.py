"""The copy tool: `put`, `get` and `cp` of whole trees, built on the client in `dfs.client`.

All three use one engine. `commands.py` finds the sources, `plan.py` works out what goes where, and
`engine.py` moves the bytes from `stores/` to `writers/`.
"""
