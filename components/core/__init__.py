"""Errors, retries, text, and the clients of stores and services."""
