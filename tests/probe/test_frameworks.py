"""Real trainers, unmodified, in an environment where the probe is not installed."""

from pathlib import Path

import pytest

from pulse_agent.runs.records import End, Hello, Sample, Source
from tests.support.probing import record, write_script

ENVIRONMENT = Path(__file__).parents[2] / ".venv-frameworks" / "bin"
pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.skipif(not ENVIRONMENT.exists(), reason="run `make test-frameworks`"),
]


@pytest.fixture
def train(tmp_path, fixtures):
    def run(script, **env):
        recording = record(tmp_path, [ENVIRONMENT / "python", fixtures / "probe" / script], env=env).succeeded()
        return recording, float(recording.output.rpartition("last ")[2].split()[0])

    return run


def from_trainer(recording, name):
    values = [value for sample in recording.of(Sample) for value in sample.values]
    return [value.value for value in values if (value.name, value.source) == (name, Source.TRAINER)]


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_keras(train, backend):
    recording, last = train("keras_fit.py", KERAS_BACKEND=backend)
    assert (len(recording.series("val_loss")), recording.series("val_loss")[-1]) == (8, last)
    assert from_trainer(recording, "loss")
    assert 0 < recording.of(End)[0].step <= 8 * 96


def test_lightning(train):
    recording, last = train("lightning_fit.py")
    assert from_trainer(recording, "val_loss")[-1] == last
    assert len(from_trainer(recording, "train_loss")) > 3
    assert (set(recording.values("lr")), recording.of(End)[0].step) == ({0.002}, 8 * 96)


def test_transformers(train):
    recording, last = train("transformers_fit.py")
    assert (len(recording.series("loss")), recording.series("eval_loss")[-1]) == (16, last)
    assert from_trainer(recording, "loss")
    assert recording.values("lr")
    assert recording.of(End)[0].step == 256


def test_jax_with_donated_buffers(train):
    recording, last = train("jax_loop.py")
    assert recording.values("loss")[0] > recording.values("loss")[-1] == last
    assert recording.of(End)[0].step == 19_999


def test_accelerate_launch(tmp_path):
    script = write_script(
        tmp_path,
        """
        import accelerate, torch
        accelerator = accelerate.Accelerator()
        model = torch.nn.Linear(3, 1)
        model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))
        for _ in range(50):
            optimizer.zero_grad()
            loss = model(torch.ones(3)).pow(2).sum()
            accelerator.backward(loss)
            optimizer.step()
        """,
    )
    recording = record(tmp_path, [ENVIRONMENT / "accelerate", "launch", "--cpu", script], exact=True).succeeded()
    assert (len(recording.of(Hello)), len(recording.series("loss")), set(recording.values("lr"))) == (1, 50, {0.01})
