import math

import pytest

from pulse_agent.brain.buckets import LIMIT
from pulse_agent.brain.engine import MOST_SERIES, Engine
from pulse_agent.brain.roles import Role, meaning_of
from pulse_agent.brain.script import read_script
from pulse_agent.brain.series import LONGEST_STRIDE, RECENT, Series, Source
from tests.support.curves import fed

NAMES = {
    Role.LOSS: "loss train_loss trainLoss losses.val J cost mse Loss/train loss_history perplexity",
    Role.SCORE: "acc top1 train_accuracy f1 acc@1",
    Role.CONTEST: "d_loss errG lossD policy_loss critic_loss",
    Role.COUNTER: "step global_step epoch batch_idx correct n_errors",
    Role.RATE: "lr learning_rate lr-Adam",
    Role.GRADIENT: "grad_norm grad_norm_first gnorm total_norm",
    Role.BEST: "best best_loss min_val_loss prev_loss",
    Role.SETTING: "loss_scale loss_weight base_lr target_acc",
    Role.SUM: "losses.sum",
    Role.OTHER: "temperature flossing",
}


@pytest.mark.parametrize("role", NAMES)
def test_a_name_tells_the_role(role):
    assert {name: meaning_of(name).role for name in NAMES[role].split()} == dict.fromkeys(NAMES[role].split(), role)


def test_validation_metrics_are_told_from_training_ones():
    names = ["val_loss", "valLoss", "eval/loss", "test_acc", "loss", "losses.val", "interval_loss"]
    assert [meaning_of(name).held_out for name in names] == [True] * 4 + [False] * 3


def test_a_long_series_stays_small_and_keeps_its_extremes_and_mean():
    series = Series("loss", Source.LOGGED, 0, Role.LOSS)
    for step in range(50_000):
        series.add(step, {12_345: 99.0, 40_000: -97.0, 7: math.nan}.get(step, 1.0))
    buckets = series.buckets.items
    assert len(buckets) <= LIMIT
    assert len(series.stretch.recent) <= RECENT + LONGEST_STRIDE
    assert (min(b.min for b in buckets), max(b.max for b in buckets), sum(b.non_finite for b in buckets)) == (
        -97,
        99,
        1,
    )
    assert sum(bucket.mean * bucket.count for bucket in buckets) == pytest.approx(49_999)


def test_endless_new_names_do_not_crowd_out_the_loss():
    engine = fed({"loss": [1.0]}, engine=fed({f"item{n}": [0.5] for n in range(1000)}, engine=Engine()))
    assert len(engine.evidence.series) < MOST_SERIES
    assert (0, Source.PRINTED, "loss") in engine.evidence.series


def test_the_source_tells_sums_placeholders_and_classes(tmp_path):
    (tmp_path / "loop.py").write_text(
        "def train():\n    train_loss, n = 0.0, 0\n    for x in data:\n        loss = f(x)\n        loss += penalty\n"
        "        train_loss += loss.item()\n"
    )
    (tmp_path / "train.py").write_text(
        "import loop\nval_loss = float('nan')\nnet = nn.Sequential(nn.Linear(4, 32), nn.Linear(32, 7))\n"
    )
    facts = read_script([tmp_path / "train.py"])
    assert (facts.sums, facts.placeholders, facts.classes) == (("train:train_loss",), ("val_loss",), (7,))
    assert not facts.is_sum("train_loss", "")
