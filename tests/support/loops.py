"""A small real training project, and the replies of an agent that works on it."""

import time

from tests.support.model_server import call

TRAIN = """\
import math
import random

LR = 0.0001
EPOCHS = 3
MISLABELLED = 0.02


def sample(count):
    points = [(random.gauss(0, 1), random.gauss(0, 1)) for _ in range(count)]
    return [(x, y, float((x + y > 0) != (random.random() < MISLABELLED))) for x, y in points]


def train():
    a, b, rows = 1.0, -1.0, sample(200)
    for epoch in range(EPOCHS):
        for x, y, label in rows:
            slope = 1 / (1 + math.exp(-(a * x + b * y))) - label
            a, b = a - LR * slope * x, b - LR * slope * y
    return sum((a * x + b * y > 0) == label for x, y, label in sample(400)) / 400


if __name__ == "__main__":
    print(f"val_acc: {train():.4f}")
"""
CHECK = """\
import random
import sys

from train import train

random.seed(0)
accuracy = train()
print(f"accuracy is {accuracy:.2f}")
sys.exit(accuracy < 0.9)
"""
CONTINUE, COMPLETE = "<signal>CONTINUE</signal>", "<signal>COMPLETE</signal>"
FIX = call("edit", path="train.py", old="LR = 0.0001", new="LR = 0.1")
CHECKED = ("--check", "python check.py")
MEASURED = ("--run", "python train.py", "--maximize", "val_acc")


def note(number):
    return call("write", path=f"note{number}.txt", content="tried\n")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value
