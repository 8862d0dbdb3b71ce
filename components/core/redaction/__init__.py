"""Finding and hiding secrets in text."""
