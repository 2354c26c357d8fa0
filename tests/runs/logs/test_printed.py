import math

import pytest

from pulse_agent.runs.logs.printed import PrintedMetrics
from pulse_agent.runs.logs.unlabelled import Unlabelled

LINES = [
    ("loss: 0.42", {"loss": 0.42}, None, None),
    ("step 10 loss 4.2e-3 lr 1e-4", {"loss": 0.0042, "lr": 0.0001}, None, 10),
    ("epoch=3 train_loss=0.5, val_loss=0.75.", {"train_loss": 0.5, "val_loss": 0.75}, 3, None),
    ("Epoch [1/5], Step [100/600], Loss: 0.3", {"loss": 0.3}, 1, 100),
    ("[2,  4000] loss: 1.25", {"loss": 1.25}, 2, 4000),
    ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.2", {"loss": 1.2}, 1, 640),
    (
        "Test set: Average loss: 0.03, Accuracy: 9800/10000 (98%)",
        {"test_loss": 0.03, "test_accuracy": 0.98},
        None,
        None,
    ),
    ("val Loss: 0.2 Acc: 0.9", {"val_loss": 0.2, "val_acc": 0.9}, None, None),
    ("step 250: train loss 1.9, val loss 2.1", {"train_loss": 1.9, "val_loss": 2.1}, None, 250),
    ("Loss: 0.012 after 500 batches", {"loss": 0.012}, None, None),
    ("Cost after iteration 100: 0.58", {"cost": 0.58}, None, 100),
    ("Iteration 7, loss = 0.5", {"loss": 0.5}, None, 7),
    ("Epoch: [0][ 10/391]\tLoss 0.5 (0.6)\tAcc@1  75.00 ( 70.1)", {"loss": 0.5, "acc@1": 75.0}, 0, 10),
    ("New best val loss: 0.3", {"val_best_loss": 0.3}, None, None),
    ("12 loss tensor(0.5, grad_fn=<MseLossBackward0>)", {"loss": 0.5}, None, 12),
    (
        "{'loss': '0.5', 'grad_norm': 1.2, 'learning_rate': 5e-05, 'epoch': 0.1}",
        {"loss": 0.5, "grad_norm": 1.2, "learning_rate": 5e-05},
        0.1,
        None,
    ),
    ("Epoch 1:  45%|███ | 45/100 [00:01<00:01, 40.2it/s, loss=0.42, v_num=0]", {"loss": 0.42}, 1, 45),
    (
        "\x1b[1m10/32\x1b[0m \x1b[32m━━━\x1b[0m \x1b[1m0s\x1b[0m 2ms/step - accuracy: 0.5 - loss: 0.6\x08\x08",
        {"accuracy": 0.5, "loss": 0.6},
        None,
        10,
    ),
    ("32/32 - 0s - 2ms/step - loss: 0.6 - val_loss: 0.7", {"loss": 0.6, "val_loss": 0.7}, None, 32),
    ("2026-01-05 12:30:01,123 - INFO - step 5 | loss -0.25 | score: 0.5", {"loss": -0.25, "score": 0.5}, None, 5),
    ("[20/700] Loss_D: 1.3 Loss_G: 0.7", {"loss_d": 1.3, "loss_g": 0.7}, None, 20),
    ("loss 1,234.5 acc 85.3%", {"loss": 1234.5, "acc": 85.3}, None, None),
    ("loss: inf", {"loss": math.inf}, None, None),
]
PROSE = [
    "HTTP Error: 404",
    "    loss = 0.5 * criterion(output, y)",
    "val_loss improved from inf to 0.5",
    "torch 2.1.0",
    "saved loss-3.png",
    "loss information follows",
    "Using 4 workers",
    "RuntimeError: loss is nan",
    "Warning: stopping if the loss is NaN",
    "checking loss: nan values will be skipped",
]


@pytest.mark.parametrize(("line", "values", "epoch", "step"), LINES)
def test_a_printed_line_gives_its_metrics_and_counters(line, values, epoch, step):
    (row,) = PrintedMetrics().feed(line + "\n")
    assert (row.values, row.epoch, row.step) == (values, epoch, step)


@pytest.mark.parametrize("line", PROSE)
def test_prose_gives_no_metric(line):
    assert PrintedMetrics().feed(line + "\n") == []


@pytest.mark.parametrize(
    "table",
    [
        "epoch train_loss valid_loss time\n3 0.5 0.75 00:02\n",
        "  Epoch    Train loss    Valid loss     dur\n-------  ------\n      3   \x1b[36m0.5\x1b[0m   0.75   1s\n",
        "| epoch | train_loss | valid_loss |\nsaving\n| 3/10 | 5e-1 | .75 |\n1 2\n",
    ],
)
def test_the_rows_of_a_table_take_their_names_from_its_head(table):
    (row,) = PrintedMetrics(Unlabelled()).feed(table)
    assert (row.values, row.epoch) == ({"train_loss": 0.5, "valid_loss": 0.75}, 3)


def test_output_may_be_cut_anywhere():
    text, printed = "Epoch 2/5\r\nloss: 0.125\r\nloss: nan", PrintedMetrics()
    first, last = [row for character in text for row in printed.feed(character)] + printed.finish()
    assert (first.values, first.epoch) == ({"loss": 0.125}, 2)
    assert math.isnan(last.values["loss"])


def test_a_redrawn_bar_does_not_repeat_its_value():
    draws = [f"\r {n}%|# | {n}/100 [00:01<00:09, 9it/s, loss={loss}]" for n, loss in enumerate([0.5, 0.5, 0.5, 0.4])]
    assert [row.values["loss"] for row in PrintedMetrics().feed("".join(draws) + "\n")] == [0.5, 0.4]
