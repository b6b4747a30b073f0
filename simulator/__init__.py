"""The simulator: the real namenode, chunkserver and client code, on ports that a seed controls.

`cluster.py` puts a cluster together and can break it. `run.py` is one whole trial.
"""
