"""A solution to the repair lab: what counts is how many copies are left, not how many are gone."""


def urgency(chunk):
    # 3 of 5 and 1 of 3 both lack two, but only one of them is a single failure from being lost.
    return chunk.copies
