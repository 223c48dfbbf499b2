"""What every other folder may use: the exception, the lock against forks, and text made safe to show."""
