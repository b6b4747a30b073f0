"""Reading input: from stored bytes to the records that a mapper is given."""
