"""What submitters, the job master, workers and tasks say to each other, as plain data."""
