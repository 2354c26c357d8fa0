"""`pulse run --fix`: mending a run that has gone critically wrong, starting it again, and seeing if that helped."""
