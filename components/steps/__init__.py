"""The pipeline's steps, as plain functions."""
