"""The places where the compiled pipeline can run."""
