"""The shuffle: from a mapper's pairs to a reducer's keys, in bounded memory.

On the map side, `spill.py` sorts, partitions and combines pairs, and writes them as the runs of
`runs.py`. `worker/shuffle.py` carries those over the network. On the reduce side, `merge.py` merges
them, and `values.py` gives the reducer one key at a time.
"""
