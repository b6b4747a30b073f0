"""What runs inside an attempt, on any engine.

Start with `map_task.py` and `reduce_task.py`. `inputs/` turns stored bytes into records, `shuffle/`
takes pairs from maps to reducers, and `streaming/` runs other programs in place of Python methods.
"""
