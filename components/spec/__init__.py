"""The spec: its keys, how it is read, and how its faults are explained."""
