"""Writing a copy's files to each kind of store, so that nobody ever sees half of one."""
