"""The agent: its turn loop, tools, prompts and saved conversations."""
