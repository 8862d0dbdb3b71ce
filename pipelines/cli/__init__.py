"""The meshmark command."""
