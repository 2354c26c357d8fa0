"""The checks, one to a file. `catalogue` lists them."""
