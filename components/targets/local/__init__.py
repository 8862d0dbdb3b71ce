"""The local target: one operating-system process for each host."""
