"""The places that a copy can list and read: the cluster, a local disk, and what fsspec reaches."""
