"""Where the embedding model is on this machine, and fetching it."""

from __future__ import annotations

import hashlib
import importlib.util
import re
import time
from dataclasses import dataclass
from pathlib import Path

from pulse_agent.errors import PulseError
from pulse_agent.events import Emit, Notice
from pulse_agent.project import Project, private_folder
from pulse_agent.system.files import write_atomically

TOKENIZER = "tokenizer.json"
NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
RETRY_SECONDS = 24 * 3600
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class ModelFiles:
    network: Path
    tokenizer: Path

    @property
    def tag(self) -> str:
        """Vectors are compared only with those of the same tag. The end of the file is weights, and quick to read."""
        with self.network.open("rb") as file:
            file.seek(max(self.network.stat().st_size - 1_000_000, 0))
            return hashlib.sha256(file.read()).hexdigest()[:8]


def extra_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("numpy", "onnxruntime", "tokenizers"))


def local_model(project: Project, name: str) -> ModelFiles | None:
    """The model, if it is wanted and already here. Never uses the network."""
    if name == "off" or not extra_installed():
        return None
    folder = _folder(project, name)
    network = next((folder / file for file in NETWORKS if (folder / file).is_file()), None)
    return ModelFiles(network, folder / TOKENIZER) if network and (folder / TOKENIZER).is_file() else None


def fetch_model(project: Project, name: str, emit: Emit, insist: bool = False) -> None:
    """Download the model if it is wanted and missing. After a failure, only `insist` tries again within a day."""
    if name == "off" or not extra_installed() or local_model(project, name):
        return
    folder = _folder(project, name)
    if not _is_on_hub(project, name):
        raise PulseError(f"{folder}: memory_embeddings names this folder, but it lacks {TOKENIZER} or model.onnx.")
    failure = private_folder(project.home, *folder.relative_to(project.home).parts) / "failed"
    if not insist and failure.exists() and time.time() - failure.stat().st_mtime < RETRY_SECONDS:
        return
    emit(Notice(f"Fetching the embedding model {name}, once."))
    try:
        write_atomically(folder / TOKENIZER, _download(name, (TOKENIZER,)))
        write_atomically(folder / "model.onnx", _download(name, NETWORKS))
    except Exception as error:  # The hub's client raises the errors of whichever HTTP library it is built on.
        failure.touch()
        raise PulseError(
            f"The embedding model {name} could not be fetched ({type(error).__name__}).\n"
            "Run `pulse memory reindex` to try again, or set memory_embeddings to a folder or to off."
        ) from error


def _is_on_hub(project: Project, name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not (project.root / name).is_dir()


def _folder(project: Project, name: str) -> Path:
    if _is_on_hub(project, name):
        return project.home / "memory" / "models" / name.replace("/", "--")
    return project.root / Path(name).expanduser()


def _download(name: str, choices: tuple[str, ...]) -> bytes:
    """The first of these files that the model has."""
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    for file in choices:
        cached = huggingface_hub.try_to_load_from_cache(name, file)
        try:
            return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, file)).read_bytes()
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            continue
    raise FileNotFoundError(choices[0])
