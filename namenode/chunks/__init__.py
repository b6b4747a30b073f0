"""Keeping each chunk consistent and replicated (GFS 4.3, 4.5).

Read `fencing.py` for chunk versions, then `health.py`, `repair.py` and `replication.py` for
re-replication. `changed_chunks.py` only saves work, and can be left out.
"""
