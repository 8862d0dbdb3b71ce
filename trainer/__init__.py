"""The program that runs on each host."""

__version__ = "0.3.0"
