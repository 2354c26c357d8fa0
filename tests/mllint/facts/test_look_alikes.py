"""Correct programs that resemble bugs, or that hide their steps, and the one edit that makes each of them wrong."""

from textwrap import dedent

import pytest

import mllint

SETUP = """
import contextlib, copy, os, torch, torch.nn as nn, torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset

def build():
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2))

m = build()
o = torch.optim.Adam(m.parameters(), float(os.getenv("RATE", "1e-3")))
"""

PROGRAMS = {
    "folds": """
        for a, b in folds:
            net = build()
            solver = torch.optim.Adam(net.parameters())
            for epoch in range(9):
                solver.zero_grad(); F.cross_entropy(net(X[a]), Y[a]).backward(); solver.step()
            net.eval()
            with torch.no_grad():
                score = (net(X[b]).argmax(1) == Y[b]).sum()
            if score > top:
                top, best = score, net.state_dict()
        net.load_state_dict(best)
        """,
    "adversarial inputs": """
        def attack(x, y):
            m.eval()
            nudge = torch.zeros_like(x, requires_grad=True)
            F.cross_entropy(m(x + nudge), y).backward()
            m.train()
            return x + nudge.grad.sign()

        for x, y in data:
            z = attack(x, y)
            o.zero_grad(); F.cross_entropy(m(z), y).backward(); o.step()
        """,
    "logged gradients": """
        for x, y in data:
            for p in m.parameters():
                del p.grad
            loss = F.cross_entropy(m(x), y)
            loss.backward()
            print(sum(p.grad.norm() for p in m.parameters() if p.grad is not None))
            o.step()
        """,
    "a layer that is kept still": """
        for x, y in data:
            o.zero_grad()
            F.cross_entropy(m(x), y).backward()
            for name, p in m.named_parameters():
                if "bias" in name:
                    p.grad = None
            o.step()
        """,
    "two phases": """
        for epoch in range(3):
            for x, y in labelled:
                o.zero_grad(); F.cross_entropy(m(x), y).backward(); o.step()  # first
            for x in unlabelled:
                o.zero_grad(); m(x).var().backward(); o.step()
        """,
    "a counter": """
        seen = 0
        for x, y in data:
            (F.cross_entropy(m(x), y) / 8).backward()
            seen += 1
            if seen == 8:
                o.step(); o.zero_grad()
                seen = 0
        """,
    "context managers": """
        @contextlib.contextmanager
        def stepping(solver):
            solver.zero_grad()
            yield
            solver.step()

        @contextlib.contextmanager
        def scoring(net):
            net.eval()
            with torch.no_grad():
                yield
            net.train()

        for x, y in data:
            with stepping(o):
                F.cross_entropy(m(x), y).backward()
            with scoring(m):
                print(m(held_out).argmax(1))
        """,
    "decorators": """
        def cleared(function):
            def wrapper(*arguments):
                o.zero_grad()
                return function(*arguments)
            return wrapper

        @cleared
        def learn(x, y):
            F.cross_entropy(m(x), y).backward()
            o.step()

        for x, y in data:
            learn(x, y)
        """,
    "one graph with masks": """
        @torch.no_grad()
        def judge():
            m.eval()
            return m(graph.x).argmax(1)[graph.held_out]

        for epoch in range(9):
            m.train()
            o.zero_grad(); F.cross_entropy(m(graph.x)[graph.seen], graph.y).backward(); o.step()
            judge()
        """,
    "a score before training": """
        # Keep the statistics fixed.
        m.eval()
        print(m(held_out).argmax(1))
        m.train()
        for i in range(0, 100, 10):
            o.zero_grad(); F.cross_entropy(m(X[i : i + 10]), Y[i : i + 10]).backward(); o.step()
        """,
    "inference": """
        m.load_state_dict(torch.load("weights.pt"))
        m.eval()
        with torch.no_grad():
            print(m(picture).softmax(1))
        """,
    "two scaled optimizers": """
        head = nn.Linear(2, 2)
        other, scaler = torch.optim.Adam(head.parameters()), torch.amp.GradScaler()
        for x in data:
            o.zero_grad(); other.zero_grad()
            scaler.scale(head(m(x)).sum()).backward()
            scaler.unscale_(o)
            scaler.unscale_(other)
            nn.utils.clip_grad_norm_(m.parameters(), 1)
            nn.utils.clip_grad_norm_(head.parameters(), 1)
            scaler.step(o); scaler.step(other); scaler.update()
        """,
    "a data set class": """
        class Rows(Dataset):
            def __init__(self, x, y):
                self.x, self.y = x, torch.tensor(y).view(-1, 1)

            def __getitem__(self, i):
                return self.x[i], self.y[i]

        for x, y in DataLoader(Rows(torch.randn(9, 4), torch.randn(9))):
            F.mse_loss(nn.Linear(4, 1)(x), y)
        """,
    "a trainer with starred arguments": """
        class Trainer:
            def __init__(self, solver, data, held_out):
                self.solver, self.data = solver, data
                self.decay = torch.optim.lr_scheduler.StepLR(solver, 1, 0.999)

            def fit(self):
                for epoch in range(3):
                    for x in self.data:
                        self.solver.zero_grad(); m(x).sum().backward(); self.solver.step()
                        self.decay.step()

        Trainer(o, *loaders()).fit()
        """,
}

BREAKS = [
    ("folds", "net.eval()", "pass", "missing-eval"),
    ("folds", '"1e-3"', '"0.5"', "lr-extreme"),
    ("logged gradients", "o.step()", "pass", "missing-step"),
    ("logged gradients", "del p.grad", "pass", "missing-zero-grad"),
    ("two phases", "; o.step()  # first", "", "missing-step"),
    ("a layer that is kept still", "o.zero_grad()", "pass", "missing-zero-grad"),
    ("a counter", " / 8", "", "accum-loss-unscaled"),
    ("a counter", "seen += 1", "seen += 1; o.zero_grad()", "zero-grad-before-step"),
    ("context managers", "solver.zero_grad()", "pass", "missing-zero-grad"),
    ("context managers", "net.eval()", "pass", "missing-eval"),
    ("context managers", "net.train()", "pass", "stuck-in-eval"),
    ("decorators", "o.zero_grad()", "pass", "missing-zero-grad"),
    ("one graph with masks", "m.eval()", "pass", "missing-eval"),
    ("a score before training", "m.train()", "pass", "stuck-in-eval"),
    ("inference", "m.eval()", "pass", "missing-eval"),
    ("two scaled optimizers", "scaler.unscale_(other)", "pass", "clip-without-unscale"),
    ("a data set class", ".view(-1, 1)", "", "broadcast-loss"),
    ("a trainer with starred arguments", "self.decay.step()", "# self.decay.step()", "scheduler-never-stepped"),
]


@pytest.mark.parametrize("name", PROGRAMS)
def test_correct_code_gets_no_finding(name, rules_found):
    assert rules_found(SETUP + dedent(PROGRAMS[name])) == []


@pytest.mark.parametrize(("name", "right", "wrong", "rule"), BREAKS, ids=[f"{one[0]}: {one[3]}" for one in BREAKS])
def test_one_break_is_one_finding(name, right, wrong, rule, rules_found):
    program = SETUP + dedent(PROGRAMS[name])
    assert program.count(right) == 1
    assert rules_found(program.replace(right, wrong)) == [rule]


def test_a_bug_that_a_missing_step_hid_is_fixed_after_it(project):
    loop = """
        for epoch in range(3):
            for x, y in data:
                o.zero_grad()
                F.cross_entropy(m(x), y).backward()
            m.eval()
        """
    result = mllint.fix_all(project(SETUP + dedent(loop)), accept=lambda step: True)
    assert [step.diagnostic.rule for step in result.steps] == ["missing-step", "stuck-in-eval"]
    assert not result.remaining.diagnostics
