"""Learning GFS and MapReduce from Cairn: demos, coding labs, and `--explain`."""
