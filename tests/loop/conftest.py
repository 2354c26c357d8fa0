import json

import pytest

from tests.support.loops import CHECK, TRAIN
from tests.support.webhook import webhook  # noqa: F401


@pytest.fixture
def commit(project, git):
    def commit(files):
        for name, text in files.items():
            (project.root / name).parent.mkdir(parents=True, exist_ok=True)
            (project.root / name).write_text(text)
        git("add", "-A")
        git("commit", "-qm", "Add files")

    git("init", "-q", "-b", "main")
    return commit


@pytest.fixture
def repo(project, commit):
    """A project under git whose model learns nothing, because its learning rate is too low."""
    commit({"train.py": TRAIN, "check.py": CHECK, ".gitignore": "data/\n*.pt\n"})
    return project


@pytest.fixture
def status(pulse):
    return lambda *words: json.loads(pulse("loop", "status", *words, "--json").stdout)


@pytest.fixture
def start(pulse, model_server):
    """Runs a loop in the foreground, with the model's replies."""

    def start(*options, replies=()):
        model_server.script(*replies)
        return pulse("loop", "start", "get val_acc above 0.9", "--foreground", *options)

    return start
