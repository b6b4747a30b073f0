"""Faster ways to run some tasks, which make no Python object for each record.

They give the same records as `map_task.py` and `reduce_task.py`, so a first reading can skip them.
"""
