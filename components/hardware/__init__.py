"""The machines that meshmark knows."""
