"""Lab: repair order. Try it with `dfs lab check repair`.

Two servers have died, and over a hundred chunks are short of replicas. Only a few can be copied at
a time, and a third server could die at any moment. Order the work so that it would cost the least.
"""

from course.labs import Chunk


def urgency(chunk: Chunk) -> float:
    """Return a number. The chunk with the lowest is copied first; ties go in order of arrival.

    chunk.copies   how many good replicas it has left; at least one
    chunk.wanted   how many it should have: 3 for most files, and 5 for a popular one

    After each copy, a chunk that is still short is asked about again.
    """
    return 0  # Replace this: first come, first served.
