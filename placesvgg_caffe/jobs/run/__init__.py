"""The whole paper as one job, which continues where it stopped."""
