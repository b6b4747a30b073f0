"""Sending a job's code to its tasks as the submitter holds it, with all set since its import.

`loading.py` loads the user's files, `own_code.py` tells them from libraries, `sending.py` pickles
them by value, and `receiving.py` rebuilds them in a task. The paper needs none of this, since it
copies one binary to every machine, so a first reading can skip it.
"""
