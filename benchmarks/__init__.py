"""Speed, memory and soak measurements for `make bench`."""
