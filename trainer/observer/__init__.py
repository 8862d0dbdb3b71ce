"""Reports from inside a JAX program what it runs on, what it compiles, and where it is.

It travels into users' programs under another package name, so it imports only the standard library and, relatively,
itself. It must run on Python 3.9. A fault in it may cost a fact, and never the run.
"""
