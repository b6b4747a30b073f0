"""Starting nodes: one at a time, on hosts of their own, or as a cluster on this machine."""
