"""The update step: clear, backward, clip and step."""
