"""The places where hosts can run."""
