"""Language models: the only place that imports litellm, and the budgets that bound its use."""
