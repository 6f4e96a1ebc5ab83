"""What every part needs of its process: errors, files, locks, signals and progress."""
