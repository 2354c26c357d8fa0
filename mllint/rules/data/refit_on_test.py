"""A transformer is fitted a second time, on the test data."""

import ast
from collections.abc import Iterator
from itertools import islice

from mllint.diagnostic import Diagnostic, Severity
from mllint.edits import Edit, Fix, Place, Remove, Replace, Safety, SetArgument
from mllint.facts import Facts
from mllint.facts.context import exclusive
from mllint.facts.data_fitting import SCALERS, Fitting, fits, fitting_behind
from mllint.facts.data_lineage import lineage, rows_of
from mllint.facts.data_parts import is_held_out, part_of
from mllint.facts.data_uses import Use, uses
from mllint.facts.values import Call
from mllint.rule import Rule

_LOOK_BACK = 30


class RefitOnTest(Rule):
    """A second fit finds other means, other components or another vocabulary, so the model is evaluated on features
    that do not mean what they meant in training.
    """

    id = "refit-on-test"
    severity = Severity.ERROR
    advice = "Fit once, on the training data, and only `transform` the rest."
    fixes = Safety.REVIEW
    leaves_alone = "t-SNE and other projections that are only plotted. A label encoder that is fitted again is info."

    setup = """
        import pandas as pd
        from sklearn.decomposition import PCA
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.manifold import TSNE
        from sklearn.model_selection import KFold, train_test_split
        from sklearn.preprocessing import StandardScaler
        from sklearn.svm import SVC
        """
    flagged = [
        """
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        scaler = StandardScaler()
        X_train = scaler.fit_transform(X_train)
      - X_test = scaler.fit_transform(X_test)
      + X_test = scaler.transform(X_test)
        """,
        """
        first, second = pd.read_csv("2023.csv"), pd.read_csv("2024.csv")
        words = TfidfVectorizer()
        model = SVC().fit(words.fit_transform(first["text"]), first["label"])
      - words.fit(second["text"])
        print(model.predict(words.transform(second["text"])))
        """,
        """
        for train, test in KFold().split(X):
            scaler = StandardScaler()
            model = SVC().fit(scaler.fit_transform(X[train]), y[train])
      -     print(model.score(scaler.fit_transform(X[test], y[test]), y[test]))
      +     print(model.score(scaler.transform(X[test]), y[test]))
        """,
        """
        def prepare(rows):
            return StandardScaler().fit_transform(rows)
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        print(SVC().fit(prepare(X_train), y_train).score(prepare(X_test), y_test))
        """,
        """
        def scale(frames, columns):
            scaler = StandardScaler()
            train = scaler.fit_transform(frames["train"][columns])
      -     test = scaler.fit_transform(frames["test"][columns])
      +     test = scaler.transform(frames["test"][columns])
        """,
    ]
    accepted = [
        """
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        model = SVC().fit(PCA(20).fit_transform(X_train), y_train)
        plot(TSNE().fit_transform(X_test), PCA(2).fit_transform(X_test))
        """,
        """
        scaler = StandardScaler()
        for table in (first, second):
            model = SVC().fit(scaler.fit_transform(table), y)
            print(model.predict(scaler.fit_transform(table)))
        """,
        """
        from sklearn.model_selection import train_test_split
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        X_train, X_test, y_train, y_test = train_test_split(X, y)
        model = make_pipeline(StandardScaler(), classifier).fit(X_train, y_train)
        model.fit(X_test, y_test)
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for first, again in (*_by_side(facts), *_by_use(facts)):
            is_for_labels = again.name.startswith(("Label", "MultiLabel"))
            yield self.report(
                again.event,
                f"`{again.name}` is fitted again, on the data that the model is evaluated on",
                fix=_fix(facts, first, again),
                severity=Severity.INFO if is_for_labels else None,
                related={} if first.event.node is again.event.node else {"the fit on the training data": first.event},
            )


def _by_side(facts: Facts) -> Iterator[tuple[Fitting, Fitting]]:
    """Training data is fitted, then held-out data, and the second result trains nothing."""
    everything = sorted((fit for own in fits(facts).values() for fit in own), key=lambda fit: fit.event.order)
    trained_on = {fit for use in uses(facts) if use.trains for fit in _fittings(facts, use)}
    for index, again in enumerate(everything):
        if is_held_out(again.data) and again not in trained_on:
            earlier = reversed(everything[max(0, index - _LOOK_BACK) : index])
            yield from islice(((first, again) for first in earlier if _is_repeated_by(first, again)), 1)


def _is_repeated_by(first: Fitting, again: Fitting) -> bool:
    """A second scaler counts as much as the same one, but a second projection may just be for a plot."""
    is_same = first.transformer is again.transformer or (first.name == again.name and first.name in SCALERS)
    one, other = part_of(first.data), part_of(again.data)
    is_other_side = one == other._replace(held_out=False) if other else is_held_out(first.data) is False
    return is_same and is_other_side and not exclusive(first.event, again.event)


def _by_use(facts: Facts) -> Iterator[tuple[Fitting, Fitting]]:
    """A model is evaluated on the result of another fit than the one that it was trained on."""
    for use in uses(facts):
        if use.training and (refitted := _fittings(facts, use)):
            trained = _fittings(facts, use.training)
            for again in refitted:
                alike = [first for first in trained if first.name == again.name]
                if alike and not any(rows_of(first.data) is rows_of(again.data) for first in alike):
                    yield alike[0], again


def _fittings(facts: Facts, use: Use) -> list[Fitting]:
    found = (fitting_behind(facts, value) for value in lineage(facts, use.inputs, use.call)) if fits(facts) else ()
    return [fitting for fitting in found if fitting and fitting.transformer]


def _fix(facts: Facts, first: Fitting, again: Fitting) -> Fix | None:
    """Only where the transformer still holds the training fit at that moment."""
    call, own = again.event, fits(facts)[again.transformer] if again.transformer else []
    if not isinstance(call, Call) or not isinstance(call.node, ast.Call) or call.node is first.event.node:
        return None
    between = own[own.index(first) + 1 : own.index(again)] if first in own else None
    if between is None or not all(is_held_out(fit.data) for fit in between):
        return None
    if call.method == "fit":
        return (
            Fix.review("Remove the second fit", Remove(Place(call.source, call.statement))) if call.discarded else None
        )
    method = Place(call.source, call.node.func)
    edits: list[Edit] = [Replace(method, method.text.removesuffix("fit_transform") + "transform")]
    if len(call.inputs) > 1:
        edits.append(SetArgument(call, "y", None, 1))
    return Fix.review("Use `transform`", *edits)
