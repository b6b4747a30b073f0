"""The ports of `dfs/protocol/ports.py` on a real operating system, and a node's place in it.

Nothing here is particular to GFS. `host.py` builds a process's ports, `node_config.py` adds what a
server needs, and `doors.py` serves frames and HTTP on one port.
"""
