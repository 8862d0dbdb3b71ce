"""Credentials, retries and error messages for Google's services."""
