"""Reading one pulse.json."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pulse_agent.errors import BadInput

SIZE_LIMIT = 1_000_000


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    values: dict[str, Any]
    digest: str
    """Of the very bytes that `values` came from, so that trust cannot pass to other content."""

    @classmethod
    def read(cls, path: Path) -> SettingsFile:
        """A missing or empty file sets nothing."""
        try:
            with path.open("rb") as file:
                content = file.read(SIZE_LIMIT + 1)
        except (FileNotFoundError, NotADirectoryError):
            content = b""
        except OSError as error:
            raise BadInput(f"{path}: cannot be read ({error.strerror}).") from error
        return cls(path, _parse(path, content), hashlib.sha256(content).hexdigest())


def _parse(path: Path, content: bytes) -> dict[str, Any]:
    if len(content) > SIZE_LIMIT:
        raise BadInput(f"{path}: larger than the 1 MB that a settings file may have.")
    if not content.removeprefix(b"\xef\xbb\xbf").strip():
        return {}
    try:
        values = json.loads(content)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{error.lineno}:{error.colno}: not valid JSON ({error.msg}).") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    except (RecursionError, ValueError) as error:
        raise BadInput(f"{path}: not valid JSON (a value is too long or too deeply nested).") from error
    if not isinstance(values, dict):
        raise BadInput(f'{path}: settings are a JSON object, such as {{"model": "openai/gpt-5"}}.')
    return {key.strip().lower().replace("-", "_"): value for key, value in values.items()}
