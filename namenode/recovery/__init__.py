"""Surviving the loss of the database that holds the operation log.

`log_copies.py` keeps the log on chunkservers too, `backups.py` restores it from there or from a
backup, and `rollback.py` ends the safe mode that follows if the restored log was not the latest.
"""
