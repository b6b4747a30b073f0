"""What operators and the dashboard ask about the cluster as a whole."""
