"""What the namenode knows about chunkservers, and how it gives them orders.

Read `registry.py`, `membership.py` and `heartbeats.py`, then `placement.py`, `leases.py` and
`safe_mode.py`. `packed_replicas.py` only saves memory, and can be left out.
"""
