"""All that draws or asks."""
