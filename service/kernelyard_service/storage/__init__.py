"""What the service keeps on disk: jobs, history, logs and uploads."""
