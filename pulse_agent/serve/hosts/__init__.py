"""Connecting Claude Code, Codex and Cursor to Pulse, by editing their user-level settings."""

HOOK_EVENT = "UserPromptSubmit"
