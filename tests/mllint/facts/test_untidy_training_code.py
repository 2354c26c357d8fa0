"""Whole programs in the styles that people write, each correct as it stands and broken by one edit at a time."""

import pytest

TRAINER_PROJECT = {
    "lib/__init__.py": "from .nets import *\nfrom .engine import Runner\n",
    "lib/nets.py": """
        import torch.nn as tnn

        class Block(tnn.Module):
            def __init__(self, width, rate=0.1):
                super(Block, self).__init__()
                self.body = tnn.Sequential(tnn.Linear(width, width), tnn.ReLU(), tnn.Dropout(rate))

            def forward(self, x):
                return x + self.body(x)

        class Head(tnn.Module):
            def __init__(self, width, classes):
                super().__init__()
                layers = [tnn.Linear(width, width), tnn.ReLU()]
                layers.append(tnn.Linear(width, classes))
                self.net = tnn.Sequential(*layers)

            def forward(self, x):
                return self.net(x)

        class Net(tnn.Module):
            def __init__(self, cfg):
                super().__init__()
                self.blocks = tnn.ModuleList([Block(cfg.width) for _ in range(cfg.depth)])
                self.head = Head(cfg.width, 10)

            def forward(self, x):
                for block in self.blocks:
                    x = block(x)
                return {"scores": self.head(x), "features": x}
        """,
    "lib/engine.py": """
        import copy
        import torch

        class Base:
            def __init__(self, net, solver):
                self.net, self.solver = net.to("cpu"), solver
                self.judge = torch.nn.CrossEntropyLoss()
                self.best, self.top = None, 0

            def fit(self, data, held_out, rounds):
                for _ in range(rounds):
                    self.one_round(data)
                    score = self.measure(held_out)
                    if score > self.top:
                        self.top, self.best = score, copy.deepcopy(self.net.state_dict())
                self.net.load_state_dict(self.best)

        class Runner(Base):
            def one_round(self, data):
                self.net.train()
                self.total = 0.0
                for a, b in data:
                    cost = self.judge(self.net(a)["scores"], b)
                    self.learn(cost)
                    self.total += cost.item()

            def learn(self, cost):
                self.solver.zero_grad()
                cost.backward()
                self.solver.step()

            @torch.no_grad()
            def measure(self, data):
                self.net.eval()
                right = 0
                for a, b in data:
                    right += (self.net(a)["scores"].argmax(1) == b).sum().item()
                return right
        """,
    "settings.py": """
        from dataclasses import dataclass, field

        @dataclass
        class Solver:
            rate: float = 3e-4

        @dataclass
        class Config:
            width: int = 32
            depth: int = 2
            solver: Solver = field(default_factory=Solver)
        """,
    "main.py": """
        from torch import optim as O
        import lib
        from settings import Config

        def make_solver(net, cfg):
            return O.AdamW([p for p in net.parameters() if p.requires_grad], lr=cfg.solver.rate)

        def main():
            cfg = Config()
            net = lib.Net(cfg)
            lib.Runner(net, make_solver(net, cfg)).fit(load("train"), load("valid"), 5)

        if __name__ == "__main__":
            main()
        """,
}

PHASES = """
    import copy, torch, torchvision
    from torch.optim import lr_scheduler

    def train_model(model, criterion, optimizer, scheduler, num_epochs=25):
        best = 0.0
        for epoch in range(num_epochs):
            for phase in ["train", "val"]:
                if phase == "train":
                    model.train()
                else:
                    model.eval()
                running, right = 0.0, 0
                for inputs, labels in loaders[phase]:
                    inputs = inputs.to(device)
                    optimizer.zero_grad()
                    with torch.set_grad_enabled(phase == "train"):
                        outputs = model(inputs)
                        _, preds = torch.max(outputs, 1)
                        loss = criterion(outputs, labels)
                        if phase == "train":
                            loss.backward()
                            optimizer.step()
                    running += loss.item() * inputs.size(0)
                    right += torch.sum(preds == labels.data)
                if phase == "train":
                    scheduler.step()
                if phase == "val" and right > best:
                    best = right
                    weights = copy.deepcopy(model.state_dict())
        model.load_state_dict(weights)

    net = torchvision.models.resnet18()
    for p in net.parameters():
        p.requires_grad = False
    net.fc = torch.nn.Linear(512, 2)
    sgd = torch.optim.SGD(net.fc.parameters(), lr=0.001, momentum=0.9)
    train_model(net, torch.nn.CrossEntropyLoss(), sgd, lr_scheduler.StepLR(sgd, step_size=7))
    """

NO_CALLER = """
    import torch

    def run_epoch(m, batches, o, c, s=None):
        m.train()
        seen = []
        for k, (u, v) in enumerate(batches):
            e = c(m(u), v)
            e.backward()
            torch.nn.utils.clip_grad_norm_(m.parameters(), 1.0)
            o.step()
            if s is not None:
                s.step()
            o.zero_grad()
            seen.append(e.item())
        return sum(seen)
    """

MIXED_PRECISION = """
    import argparse
    import torch
    import torch.nn.functional as F
    from torch.cuda.amp import GradScaler, autocast
    from torch.nn.parallel import DistributedDataParallel as DDP
    from torch.utils.data import DataLoader
    from torch.utils.data.distributed import DistributedSampler

    def options():
        parser = argparse.ArgumentParser()
        group = parser.add_argument_group("training")
        group.add_argument("--lr", default=1e-3, type=float)
        group.add_argument("--accum", default=4, type=int)
        group.add_argument("--epochs", default=10, type=int)
        group.add_argument("--amp", action="store_true")
        return parser.parse_args()

    def worker(rank, args):
        net = DDP(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2)).cuda())
        opt = torch.optim.Adam(net.parameters(), lr=args.lr)
        scaler = GradScaler(enabled=args.amp)
        sampler = DistributedSampler(data)
        loader = DataLoader(data, sampler=sampler)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(opt, args.epochs)
        for epoch in range(1, args.epochs + 1):
            sampler.set_epoch(epoch)
            for i, (x, y) in enumerate(loader):
                with autocast():
                    loss = F.cross_entropy(net(x), y) / args.accum
                scaler.scale(loss).backward()
                if (i + 1) % args.accum != 0:
                    continue
                scaler.unscale_(opt)
                torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                scaler.step(opt)
                scaler.update()
                opt.zero_grad()
            cosine.step()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(worker, args=(options(),))
    """

HYDRA = {
    "conf/config.yaml": "defaults:\n  - optim: adam\n  - _self_\nbase: 1e-3\nepochs: 3\n",
    "conf/optim/adam.yaml": "_target_: torch.optim.Adam\nlr: ${base}\n",
    "train.py": """
        import hydra, torch

        @hydra.main(config_path="conf", config_name="config")
        def main(cfg):
            net = torch.nn.Linear(2, 2)
            opt = hydra.utils.instantiate(cfg.optim, net.parameters())
            for _ in range(cfg.epochs):
                opt.zero_grad()
                net(x).sum().backward()
                opt.step()

        main()
        """,
}

YAML = {
    "config.yml": "train:\n  lr: 0.001\n",
    "train.py": """
        import torch, yaml

        with open("config.yml") as file:
            config = yaml.safe_load(file)
        opt = torch.optim.RMSprop(torch.nn.Linear(2, 2).parameters(), lr=float(config["train"]["lr"]))
        """,
}

ACCELERATE = """
    import torch
    from accelerate import Accelerator
    from transformers import AutoModelForSequenceClassification, get_linear_schedule_with_warmup

    accelerator = Accelerator(gradient_accumulation_steps=2)
    model = AutoModelForSequenceClassification.from_pretrained("bert-base-cased")
    optimizer = torch.optim.AdamW(params=model.parameters(), lr=2e-5)
    schedule = get_linear_schedule_with_warmup(optimizer, 100, num_training_steps=len(loader) * 3)
    model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
    for epoch in range(3):
        model.train()
        total = 0
        for batch in loader:
            batch.to(accelerator.device)
            with accelerator.accumulate(model):
                loss = model(**batch).loss
                total += loss.detach()
                accelerator.backward(loss)
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        model.eval()
        for batch in held_out:
            with torch.no_grad():
                outputs = model(**batch)
            metric.add_batch(predictions=outputs.logits.argmax(dim=-1))
    """

LIGHTNING = """
    import pytorch_lightning as pl
    import torch
    from torch import nn

    class Task(pl.LightningModule):
        def __init__(self, lr=1e-3):
            super().__init__()
            self.save_hyperparameters()
            self.net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
            self.loss = nn.BCEWithLogitsLoss()

        def forward(self, x):
            return self.net(x).squeeze(-1)

        def shared(self, batch):
            x, y = batch
            return self.loss(self(x), y)

        def training_step(self, batch, _):
            loss = self.shared(batch)
            return loss

        def validation_step(self, batch, _):
            self.log("val_loss", self.shared(batch))

        def configure_optimizers(self):
            opt = torch.optim.Adam(self.parameters(), lr=self.hparams.lr)
            return [opt], [torch.optim.lr_scheduler.StepLR(opt, 3)]

    pl.Trainer(callbacks=[pl.callbacks.EarlyStopping("val_loss", mode="min")]).fit(Task())
    """

FULL_BATCH = """
    import numpy as np
    import torch
    from sklearn.model_selection import train_test_split

    X = np.random.randn(200, 3)
    y = X.sum(axis=1)
    a, b, c, d = train_test_split(X, y)
    net = torch.nn.Sequential(torch.nn.Linear(3, 9), torch.nn.Dropout(0.1), torch.nn.Linear(9, 1))
    opt = torch.optim.Adam(net.parameters(), 0.01)
    cost = torch.nn.MSELoss()
    step = 0
    while step < 100:
        step += 1
        net.train()
        loss = cost(net(torch.tensor(a).float()), torch.tensor(c).float().unsqueeze(1))
        opt.zero_grad(); loss.backward(); opt.step()
        if step % 10 == 0:
            net.eval()
            with torch.no_grad():
                print(cost(net(torch.tensor(b).float()).squeeze(), torch.tensor(d)))
    """

PROGRAMS = {
    "trainer project": TRAINER_PROJECT,
    "phases": PHASES,
    "no caller": NO_CALLER,
    "mixed precision": MIXED_PRECISION,
    "hydra": HYDRA,
    "yaml": YAML,
    "accelerate": ACCELERATE,
    "lightning": LIGHTNING,
    "full batch": FULL_BATCH,
}

BREAKS = [
    ("trainer project", "self.solver.zero_grad()", "pass", "missing-zero-grad"),
    ("trainer project", "self.solver.step()", "pass", "missing-step"),
    ("trainer project", "cost.backward()", "pass", "missing-backward"),
    ("trainer project", "self.net.eval()", "pass", "missing-eval"),
    ("trainer project", "self.net.train()", "pass", "stuck-in-eval"),
    ("trainer project", "cost.item()", "cost", "graph-accumulation"),
    ("trainer project", "3e-4", "0.3", "lr-extreme"),
    ("trainer project", "return self.net(x)", "return self.net(x).softmax(1)", "double-softmax"),
    ("trainer project", "(*layers)", "(*layers, tnn.Softmax(1))", "double-softmax"),
    ("trainer project", "(*layers)", "(*layers, tnn.ReLU())", "relu-before-softmax"),
    ("trainer project", "CrossEntropyLoss", "NLLLoss", "nll-without-log"),
    ("trainer project", "tnn.ModuleList(", "list(", "unregistered-modules"),
    ("trainer project", "copy.deepcopy(", "(", "best-state-alias"),
    ("trainer project", "self.learn(cost)", "self.learn(cost.detach().requires_grad_())", "detached-loss"),
    ("phases", "optimizer.zero_grad()", "pass", "missing-zero-grad"),
    ("phases", "optimizer.step()", "pass", "missing-step"),
    ("phases", "model.eval()", "pass", "missing-eval"),
    ("phases", "model.train()", "pass", "stuck-in-eval"),
    ("phases", "scheduler.step()", "pass", "scheduler-never-stepped"),
    ("phases", "copy.deepcopy(", "(", "best-state-alias"),
    ("phases", "inputs = inputs.to", "inputs.to", "result-discarded"),
    ("phases", "net.fc = torch.nn.Linear(512, 2)", "", "frozen-head"),
    (
        "phases",
        "torch.nn.Linear(512, 2)",
        "torch.nn.Sequential(torch.nn.Linear(512, 2), torch.nn.Softmax(1))",
        "double-softmax",
    ),
    ("phases", "criterion(outputs, labels)", "criterion(labels, outputs)", "loss-arguments-swapped"),
    ("no caller", "o.zero_grad()", "pass", "missing-zero-grad"),
    ("no caller", "o.zero_grad()", "o.zero_grad", "uncalled-method"),
    ("no caller", "e.backward()", "pass", "missing-backward"),
    ("no caller", "e.item()", "e", "graph-accumulation"),
    ("mixed precision", "sampler.set_epoch(epoch)", "pass", "missing-set-epoch"),
    ("mixed precision", "scaler.unscale_(opt)", "pass", "clip-without-unscale"),
    ("mixed precision", "scaler.update()", "pass", "scaler-not-updated"),
    ("mixed precision", "opt.zero_grad()", "pass", "missing-zero-grad"),
    ("mixed precision", " / args.accum", "", "accum-loss-unscaled"),
    (
        "mixed precision",
        "with autocast():",
        "opt.zero_grad()\n                with autocast():",
        "zero-grad-defeats-accumulation",
    ),
    ("mixed precision", "cosine.step()", "    cosine.step()", "scheduler-wrong-cadence"),
    ("mixed precision", "default=1e-3", "default=1", "lr-extreme"),
    ("hydra", "1e-3", "5e-1", "lr-extreme"),
    ("yaml", "0.001", "1.0", "lr-extreme"),
    ("accelerate", "optimizer.zero_grad()", "pass", "missing-zero-grad"),
    ("accelerate", "optimizer.step()", "pass", "missing-step"),
    ("accelerate", "accelerator.backward(loss)", "pass", "missing-backward"),
    ("accelerate", "schedule.step()", "pass", "scheduler-never-stepped"),
    ("accelerate", "loss.detach()", "loss", "graph-accumulation"),
    ("accelerate", "model.eval()", "pass", "missing-eval"),
    ("accelerate", "model.train()", "pass", "stuck-in-eval"),
    ("lightning", "return loss", "pass", "manual-optimization-misuse"),
    ("lightning", "nn.Linear(8, 1))", "nn.Linear(8, 1), nn.Sigmoid())", "double-sigmoid"),
    ("lightning", "BCEWithLogitsLoss", "BCELoss", "loss-activation-mismatch"),
    ("lightning", "lr=1e-3", "lr=0.1", "lr-extreme"),
    ("lightning", '"min"', '"max"', "monitor-direction"),
    ("full batch", ".unsqueeze(1)", "", "broadcast-loss"),
    ("full batch", "net.eval()", "pass", "missing-eval"),
    ("full batch", "net.train()", "pass", "stuck-in-eval"),
    ("full batch", "opt.zero_grad(); loss.backward()", "loss.backward(); opt.zero_grad()", "zero-grad-before-step"),
]


@pytest.mark.parametrize("name", PROGRAMS)
def test_correct_code_gets_no_finding(name, rules_found):
    assert rules_found(PROGRAMS[name]) == []


@pytest.mark.parametrize(("name", "right", "wrong", "rule"), BREAKS, ids=[f"{one[0]}: {one[3]}" for one in BREAKS])
def test_one_break_is_one_finding(name, right, wrong, rule, rules_found):
    program = PROGRAMS[name]
    files = {"train.py": program} if isinstance(program, str) else program
    assert sum(text.count(right) for text in files.values()) == 1
    assert rules_found({file: text.replace(right, wrong) for file, text in files.items()}) == [rule]
