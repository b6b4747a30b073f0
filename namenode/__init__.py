"""The namenode, GFS's master: it knows every file and chunk, and never sees their bytes.

`metadata/` is what it remembers, `log/` is how that survives a crash, and the modules beside them
each hold one idea. `active.py` shows how they fit together.
"""
