"""What the hosts run, and how their logs are read."""
