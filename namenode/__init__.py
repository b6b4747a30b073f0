"""The namenode, GFS's master: it knows every file and chunk, and never sees their bytes.

`routes.py` lists every request and its handler, and `active.py` puts the handlers together. They
lie in these folders, each of which imports only from those below it:

- `admin/`: the cluster's status, and the dashboard's view of the chunks.
- `recovery/`: log copies, backups and restores.
- `files/`: lookups, changes to the namespace, uploads, record append and garbage collection.
- `chunks/`: chunk versions and the fence, stale replicas, re-replication and balancing.
- `chunkservers/`: heartbeats and block reports, placement, leases and safe mode.
- `log/`: the operation log, checkpoints and the active role.
- `metadata/`: the namespace and the chunk table, and what each log entry does to them.
"""
