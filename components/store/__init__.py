"""The results store: a folder or bucket through which steps share everything."""
