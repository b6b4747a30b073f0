"""The Spark engine: Cairn's own tasks, scheduled and shuffled by an existing Spark cluster.

`driver.py`, in the submitter's process, plans and commits as the job master would. `executor.py`,
in Spark's Python workers, runs attempts as a worker would. Both use only PySpark's public API.
"""
