"""What can be proved about a graph's values without running it. Knows nothing of what gets replaced."""
