"""Clients for Google Cloud and Kubernetes."""
