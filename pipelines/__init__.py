"""What a user runs: the DAG, its compiler, the engines and the command line."""
