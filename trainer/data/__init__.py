"""Training data. Needs no JAX, so that the pipeline can check it before any host starts."""
