import threading

import pytest

from pulse_agent.serve.home.app import PageKeys, build_app
from pulse_agent.serve.loopback import listen, server_for
from pulse_agent.serve.served import Served

TRAINING = """\
import math, random
random.seed(0)
for step in range(400):
    loss = 2.2 * math.exp(-step / 70) + 0.15 + random.gauss(0, 0.03) if step < 380 else math.nan
    accuracy = 0.93 - 0.8 * math.exp(-step / 90) + random.gauss(0, 0.01)
    print(f"step {step} loss {loss:.4f} accuracy {accuracy:.4f}")
"""


@pytest.fixture
def watched_run(project, pulse):
    """A real run, named `baseline`, whose loss becomes NaN near the end."""
    (project.root / "fit.py").write_text(TRAINING)
    assert pulse("run", "--name", "baseline", "fit.py").exit_code == 0


@pytest.fixture
def keys():
    return PageKeys()


@pytest.fixture
def address(project, keys):
    """Of the page's real server, which runs in a thread."""
    server = server_for(build_app(Served(project), keys))
    with listen(0) as socket:
        thread = threading.Thread(target=server.run, args=([socket],))
        port = socket.getsockname()[1]
        thread.start()
        yield f"http://127.0.0.1:{port}"
        server.should_exit = True
        thread.join()
