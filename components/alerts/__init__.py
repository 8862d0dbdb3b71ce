"""Telling people when a benchmark needs their attention."""
