"""Telling people: pages, summaries and alerts."""
