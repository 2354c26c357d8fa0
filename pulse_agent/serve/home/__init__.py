"""`pulse home`: the local page, and the REST route beside it."""
