"""The chat: reading lines, slash commands, and drawing what the agent does."""
