"""A model's opinion of a whole run, asked for on a schedule that the model helps to set."""
