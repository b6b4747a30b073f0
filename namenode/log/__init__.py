"""The operation log and its checkpoints: how the metadata survives a crash (GFS 2.6.3).

Read `oplog.py`, `replay.py`, `checkpoints.py` and `role.py`. `store.py` says what they need of a
database, and `sql.py`, `databases.py` and `reserve.py` provide it.
"""
