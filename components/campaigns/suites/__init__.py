"""Running a team's benchmarks from one file, with one digest."""
