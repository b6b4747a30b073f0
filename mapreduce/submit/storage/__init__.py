"""Where input and output lie, as the submitter sees it: the cluster, a local disk, or URLs."""
