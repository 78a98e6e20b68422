"""The `tune` job: a sweep whose trials are runs of another job."""
