"""What a project has learned: agents propose, people confirm, and each prompt gets what bears on it."""
