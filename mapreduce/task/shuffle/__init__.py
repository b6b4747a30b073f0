"""The shuffle: from a mapper's pairs to a reducer's keys, in bounded memory.

buffer -> partition -> runs (map side)  |  network  |  merge -> values (reduce side)
"""
