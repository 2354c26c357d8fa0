"""The hosts, and where each keeps its user-level settings."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    title: str
    programs: tuple[str, ...]
    folder: Path
    servers_file: Path
    servers_key: str
    hooks_file: Path | None
    afterwards: str
    typed: bool = False
    """Whether a server's entry names its transport."""
    arguments: tuple[str, ...] = ()

    @property
    def installed(self) -> bool:
        return self.folder.is_dir() or self.servers_file.exists() or any(map(shutil.which, self.programs))


def known_hosts() -> dict[str, Host]:
    home = Path.home()
    claude, codex = _named_folder("CLAUDE_CONFIG_DIR"), _named_folder("CODEX_HOME") or home / ".codex"
    return {
        "claude-code": Host(
            "Claude Code",
            programs=("claude",),
            folder=claude or home / ".claude",
            servers_file=(claude or home) / ".claude.json",
            servers_key="mcpServers",
            hooks_file=(claude or home / ".claude") / "settings.json",
            afterwards="Restart Claude Code; /mcp should list pulse.",
            typed=True,
        ),
        "codex": Host(
            "Codex",
            programs=("codex",),
            folder=codex,
            servers_file=codex / "config.toml",
            servers_key="mcp_servers",
            hooks_file=codex / "hooks.json",
            afterwards="Restart Codex, and trust the new hook if it asks you to.",
        ),
        "cursor": Host(
            "Cursor",
            programs=("cursor", "cursor-agent"),
            folder=home / ".cursor",
            servers_file=home / ".cursor" / "mcp.json",
            servers_key="mcpServers",
            hooks_file=None,  # Its beforeSubmitPrompt hook can stop a prompt, but cannot add to one.
            afterwards="Restart Cursor. It has no hook that can add to a prompt, so its agent calls pulse_recall.",
            typed=True,
            arguments=("--project", "${workspaceFolder}"),  # Cursor does not start a global server in the project.
        ),
    }


def _named_folder(variable: str) -> Path | None:
    return Path(os.environ[variable]).expanduser() if os.environ.get(variable) else None
