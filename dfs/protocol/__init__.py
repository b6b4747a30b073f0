"""What every part of a cluster shares: messages, errors, byte formats, and the two ends of a call.

Nothing here touches a real clock, socket or disk. It goes through the interfaces in `ports.py`,
which `dfs.runtime` and the simulator each implement.
"""
