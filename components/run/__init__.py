"""One run: check, launch, supervise and finish."""
