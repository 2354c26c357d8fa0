"""Training scripts in plain Python, which start in a moment."""

DESCENT = """\
rate = 0.02
weight = 0.0
for epoch in range(40):
    weight -= rate * 2 * (weight - 3)
    print(f"epoch {epoch} val_loss: {(weight - 3) ** 2:.6f}")
open("model.pt", "w").write(str(weight))
"""

ENDLESS = """\
import itertools, os, time
for step in itertools.count(1):
    loss = float("nan") if step > 10 and os.path.exists("diverge") else 1 / step
    print(f"step {step} loss: {loss:.6f}")
    time.sleep(0.05)
"""
"""Its loss is NaN once there is a file named `diverge`."""
