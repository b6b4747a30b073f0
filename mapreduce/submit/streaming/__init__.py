"""From a Hadoop Streaming command line to a submission. `task/streaming/` runs its programs."""
