"""The whole paper as one job, and the folder in which it continues where it stopped."""
