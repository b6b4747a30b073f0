"""Engines, the places where a job can run: the cluster, this process, or Spark."""
