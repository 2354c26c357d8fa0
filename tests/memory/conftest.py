import pytest

from pulse_agent.project import Project
from tests.support.memory import open_curator


@pytest.fixture
def events():
    return []


@pytest.fixture
def curator(project, events):
    return open_curator(project, events.append)


@pytest.fixture
def memories(curator):
    return curator.memories


@pytest.fixture
def other_project(tmp_path):
    (tmp_path / "other").mkdir()
    return Project.at(tmp_path / "other")
