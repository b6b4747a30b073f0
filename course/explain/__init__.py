"""Telling what a cluster did, from its events: `recording` gathers them, `wording` puts each into
words, and `formats` lays the steps out. `--explain` and the demos share these."""
