"""What a results store holds: the ledgers of runs and campaigns, logs, and the results' types."""
