"""Past results, and the gate that judges a run against them."""
