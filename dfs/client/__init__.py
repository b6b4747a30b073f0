"""The GFS client: it asks the namenode where chunks lie, and moves the bytes itself (GFS 2.4).

Start at `Client` in `client.py`. It is asynchronous and reaches the world only through ports, so
the simulator runs it too. `dfs.filesystem.FileSystem` wraps it for ordinary, blocking code.
"""
