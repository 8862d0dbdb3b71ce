"""What the clients of all Google services share: credentials, endpoints and errors."""
