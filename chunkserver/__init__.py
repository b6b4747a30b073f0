"""The chunkserver: it stores replicas, moves their bytes, and orders mutations while it is primary.

It knows nothing of files or paths. `chunkserver.py` lists every request with the code that answers
it. To follow a write (GFS figure 2), read `pushes.py`, `primary.py`, `mutations.py` and
`replica_files.py`, in that order.
"""
