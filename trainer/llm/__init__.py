"""Training a Llama-style decoder."""
