"""Container images: what to build, building it once, and naming it by digest."""
