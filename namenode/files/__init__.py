"""The handlers of what clients ask about files.

A read begins in `lookups.py`, a put in `uploads.py` and a record append in `appends.py`.
`namespace.py` has renames, deletions and snapshots, and `garbage.py` has garbage collection.
"""
