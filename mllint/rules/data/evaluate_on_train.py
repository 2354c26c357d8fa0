"""The data that is called validation or test data is the training data."""

import ast
from collections.abc import Iterator
from itertools import islice

from mllint.diagnostic import Diagnostic, Severity
from mllint.facts import Facts
from mllint.facts.constants import UNKNOWN, constant, same
from mllint.facts.context import Invocation, Loop, exclusive, frames
from mllint.facts.data_lineage import is_written_to, keys_of, rows_of
from mllint.facts.data_names import label_of, says_held_out
from mllint.facts.data_parts import part_of
from mllint.facts.data_uses import PREDICTING, Use, uses
from mllint.facts.flow import ancestors, users
from mllint.facts.values import Call, Const, Event, Seq, Store, Value
from mllint.rule import Rule

_TRAINERS = (("train_dataset", "eval_dataset"), ("train_dataloaders", "val_dataloaders"))


class EvaluateOnTrain(Rule):
    """A score on rows that the model was trained on measures memory. It hides overfitting, and early stopping or model
    selection that relies on it picks the most overfitted model.
    """

    id = "evaluate-on-train"
    severity = Severity.WARNING
    advice = "Evaluate on rows that were put aside before training."
    leaves_alone = "A score on the training data that is not called a test or validation score."

    setup = """
        from sklearn.metrics import accuracy_score
        from sklearn.model_selection import train_test_split
        from sklearn.svm import SVC
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        """
    flagged = [
        """
      - model.fit(X_train, y_train, validation_data=(X_train, y_train))
      + model.fit(X_train, y_train, validation_data=(X_test, y_test))
        """,
        """
      - model = SVC().fit(X, y)
      + model = SVC().fit(X_train, y_train)
        print(model.score(X_test, y_test))
        """,
        """
        model = SVC().fit(X_train, y_train)
      - predicted = model.predict(X_train)
      - print(f"Test accuracy: {accuracy_score(y_train, predicted):.2f}")
      + predicted = model.predict(X_test)
      + print(f"Test accuracy: {accuracy_score(y_test, predicted):.2f}")
        """,
        """
        from torch.utils.data import DataLoader, random_split
        train_set, val_set = random_split(dataset, [0.9, 0.1])
        train_loader = DataLoader(train_set, shuffle=True)
      - val_loader = DataLoader(train_set)
      + val_loader = DataLoader(val_set)
        """,
        """
        from transformers import Trainer
      - trainer = Trainer(model, train_dataset=data["train"], eval_dataset=data["train"])
      + trainer = Trainer(model, train_dataset=data["train"], eval_dataset=data["validation"])
        """,
        """
        from torch.utils.data import DataLoader
        from torchvision.datasets import MNIST
        train_loader = DataLoader(MNIST("data", download=True, transform=augment))
      - test_loader = DataLoader(MNIST("data", train=True))
      + test_loader = DataLoader(MNIST("data", train=False))
        """,
        """
        from xgboost import XGBClassifier
      - XGBClassifier(early_stopping_rounds=10).fit(X, y, eval_set=[(X, y)])
      + XGBClassifier(early_stopping_rounds=10).fit(X, y, eval_set=[(X, y), (X_valid, y_valid)])
        """,
        """
        from torch.utils.data import DataLoader
        def evaluate(model, batches):
            return sum(loss_of(model(x), y).item() for x, y in batches)
        loader, other = DataLoader(first), DataLoader(second)
        for step, (x, y) in enumerate(loader):
            loss_of(model(x), y).backward()
      - val_loss = evaluate(model, loader)
      + val_loss = evaluate(model, other)
        train_loss = evaluate(model, loader)
        """,
    ]
    accepted = [
        """
        model = SVC().fit(X_train, y_train)
        print("train:", model.score(X_train, y_train), "test:", model.score(X_test, y_test))
        fitted = model.score(X_train, y_train)
        """,
        "model.fit(X[:800], y[:800], validation_data=(X[800:], y[800:]))",
        """
        from torch.utils.data import DataLoader
        train_loader = DataLoader(dataset, sampler=train_rows)
        val_loader = DataLoader(dataset, sampler=val_rows)
        """,
        """
        model.fit(archive["train"], y_train, validation_data=(archive["valid"], y_test))
        model.fit(archive["2023"], y_train, validation_data=(archive["2024"], y_test))
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for use in uses(facts):
            if use.training and (message := _fault(facts, use, use.training)):
                yield self.report(use.call, message, related={} if use.validates else {"the fit": use.training.call})
        for call in facts.named("Trainer", "Seq2SeqTrainer", "SFTTrainer", "fit"):
            for train, held_out in _TRAINERS:
                if train in call.kwargs and call.kwargs[train] is call.kwargs.get(held_out) and _is_data(call, train):
                    yield self.report(call, f"`{held_out}` is the same as `{train}`")
        yield from self._loaders(facts)
        yield from self._evaluations(facts)

    def _evaluations(self, facts: Facts) -> Iterator[Diagnostic]:
        """`val_loss = evaluate(model, loader)`, where the training loop reads that same loader."""
        backwards = facts.named("backward")
        iterated = {loop.iterable for call in backwards for loop in frames(call, Loop) if loop.iterable}
        loaders = {value for iterable in iterated for value in ancestors(iterable, _is_loader) if _is_loader(value)}
        training = {frame.call for call in backwards for frame in frames(call, Invocation)}
        for call in facts.calls if loaders else ():
            if call.target and not call.skipped and call not in training and not loaders.isdisjoint(call.inputs):
                is_assigned = isinstance(call.statement, ast.Assign) and call.statement.value is call.node
                is_only_loader = sum(map(_is_loader, call.inputs)) == 1
                if is_assigned and is_only_loader and "_" in (label := label_of(call)) and says_held_out(label):
                    yield self.report(call, f"`{label}` is computed on the loader that the model is trained on")

    def _loaders(self, facts: Facts) -> Iterator[Diagnostic]:
        training: list[Call] = []
        for loader in facts.library_calls("torch.utils.data.DataLoader"):
            if loader.spread or loader.kwargs.keys() & {"sampler", "batch_sampler"} or len(loader.args) > 3:
                continue
            label = label_of(loader)
            if says_held_out(label) is False:
                training.append(loader)
            elif says_held_out(label):
                for other in training[-8:]:
                    shared = _is_same_dataset(other.argument(0, "dataset"), loader.argument(0, "dataset"))
                    if shared and not exclusive(other, loader):
                        message = f"`{label}` loads the same data set as `{label_of(other)}`"
                        yield self.report(loader, message, related={"the training loader": other})


def _is_loader(value: Value) -> bool:
    return isinstance(value, Call) and value.name == "torch.utils.data.DataLoader"


def _is_same_dataset(one: Value | None, other: Value | None) -> bool:
    """One object, or one of torchvision's data sets loaded twice with the same arguments but for the transforms."""
    if isinstance(one, Call) and isinstance(other, Call) and one.name == other.name and one is not other:
        return one.name.startswith("torchvision.datasets.") and _selection(one) == _selection(other)
    return one is other


def _selection(dataset: Call) -> dict[str, object]:
    given = {**dict(zip(("root", "train"), dataset.args, strict=False)), **dataset.kwargs}
    given.setdefault("train", Const(True))
    chosen = {key: value for key, value in given.items() if "transform" not in key and key != "download"}
    return {key: value if constant(value) is UNKNOWN else constant(value) for key, value in chosen.items()}


def _is_data(call: Call, keyword: str) -> bool:
    return not isinstance(call.kwargs[keyword], Const)


def _fault(facts: Facts, use: Use, training: Use) -> str | None:
    rows = rows_of(training.inputs)
    if isinstance(rows, Const | Seq) or is_written_to(facts, use.inputs):
        return None
    scores = _scores(facts, use)
    if rows_of(use.inputs) is rows and keys_of(use.inputs) == keys_of(training.inputs):
        if use.validates:
            return "the validation data is the training data"
        labels = " ".join(map(label_of, (*scores, *_shown(facts, scores))))
        if says_held_out(labels):
            return "this score is presented as a held-out one, but comes from the training data"
        return None
    part = part_of(use.inputs)
    if part and part.held_out and scores and any(same(rows_of(whole), rows) for whole in part.split.args):
        return "the model was fitted on all the rows, including the held-out ones that it is scored on here"
    return None


def _scores(facts: Facts, use: Use) -> list[Event]:
    """The call itself if it gives a score, or else the metrics that are computed from its predictions."""
    if use.call.method not in PREDICTING:
        return [use.call]
    consumers = users(facts).get(use.call, ())
    return [user for user in consumers if isinstance(user, Call) and user.name.startswith("sklearn.metrics.")]


def _shown(facts: Facts, scores: list[Event]) -> Iterator[Event]:
    """The statements that print the scores, or a part of them."""
    pending: list[Value] = list(scores)
    for value in islice(pending, 40):
        for user in users(facts).get(value, ()):
            if isinstance(user, Call) and user.method in ("print", "info"):
                yield user
            elif not isinstance(user, Store | Seq):
                pending.append(user)
