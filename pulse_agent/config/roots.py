"""Data is often a link to another disk. Until it is declared, every command that reads it is flagged."""

from __future__ import annotations

import os

from pulse_agent.config.file import SettingsFile
from pulse_agent.config.trust import is_trusted, keys_needing_trust, trust
from pulse_agent.events import Ask, Question
from pulse_agent.project import SETTINGS_FILE, Project
from pulse_agent.system.files import write_json


def undeclared_links(project: Project) -> list[str]:
    """The names at the top of the project that link to a folder outside it and its declared roots."""
    with os.scandir(project.root) as entries:
        links = [entry.name for entry in entries if entry.is_symlink() and entry.is_dir()]
    return sorted(name for name in links if not name.startswith(".") and not project.may_read(project.root / name))


def offer_data_roots(project: Project, ask: Ask) -> bool:
    """Ask, once for each link, whether to declare it. Returns whether pulse.json changed."""
    file = SettingsFile.read(project.root / SETTINGS_FILE)
    if keys_needing_trust(file) and not is_trusted(project, file):
        return False  # Trusting the new file would trust the keys that the user has not read.
    declined = project.state_dir("declined-links")
    accepted = []
    for name in undeclared_links(project):
        if (declined / name).exists():
            continue
        answer = ask(Question(f"{name} links to {project.resolve(name)}. Declare it in pulse.json as data to read?"))
        if answer:
            accepted.append(name)
        elif answer is not None:
            (declined / name).touch()
    if accepted:
        declared = file.values.get("data", [])
        declared = [declared] if isinstance(declared, str) else declared
        write_json(file.path, {**file.values, "data": [*declared, *accepted]})
        trust(project, SettingsFile.read(file.path))
    return bool(accepted)
