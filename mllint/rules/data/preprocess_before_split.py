"""Preprocessing learns from all the rows before they are split."""

from collections.abc import Iterator

from mllint.diagnostic import Diagnostic, Severity
from mllint.facts import Facts
from mllint.facts.data_fitting import ENCODERS, Fitting, Split, fitting_behind, splits
from mllint.facts.data_lineage import lineage, part_of, rows_of, step_back
from mllint.facts.values import Value
from mllint.rule import Rule


class PreprocessBeforeSplit(Rule):
    """Whatever is fitted before the split has seen the held-out rows, so their score is no longer that of unseen data.
    With feature selection or target encoding, pure noise can score far above chance.
    """

    id = "preprocess-before-split"
    severity = Severity.WARNING
    advice = "Split first and fit on the training part only, or cross-validate a `Pipeline` that holds the step."
    leaves_alone = (
        "pipelines, label and one-hot encoders, and transforms that learn nothing. Where a test set has already been "
        "put aside and only the tuning is affected, the finding is info."
    )

    setup = """
        import pandas as pd
        from sklearn.feature_selection import SelectKBest
        from sklearn.model_selection import cross_val_score, train_test_split
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import LabelEncoder, Normalizer, StandardScaler
        from sklearn.svm import SVC
        """
    flagged = [
        """
        scaler = StandardScaler()
      - X = scaler.fit_transform(X)
        X_train, X_test, y_train, y_test = train_test_split(X, y)
      + X_train, X_test = scaler.fit_transform(X_train), scaler.transform(X_test)
        """,
        """
      - selected = SelectKBest(k=20).fit(X, y).transform(X)
      - scores = cross_val_score(SVC(), selected, y)
      + scores = cross_val_score(make_pipeline(SelectKBest(k=20), SVC()), X, y)
        """,
        """
        frame = pd.read_csv("people.csv")
      - frame["age"] = frame["age"].fillna(frame["age"].median())
        X = frame.drop(columns=["label"]).values
        X_train, X_test = train_test_split(X)
        """,
        """
        frame = pd.read_csv("people.csv")
      - frame[["age", "pay"]] = StandardScaler().fit_transform(frame[["age", "pay"]])
        train, test = train_test_split(pd.concat([frame[["age"]], other], axis=1))
        """,
        """
      - X = (X - X.mean(axis=0)) / X.std(axis=0)
        model = SVC().fit(X[:800], y[:800])
        print(model.score(X[800:], y[800:]))
        """,
    ]
    accepted = [
        """
        X_train, X_test, y_train, y_test = train_test_split(Normalizer().fit_transform(X), LabelEncoder().fit_transform(y))
        """,
        """
        train, rest = train_test_split(X)
        scaler = StandardScaler().fit(train)
        valid, test = train_test_split(scaler.transform(rest))
        """,
        """
        plot(StandardScaler().fit_transform(X))
        train, test = train_test_split(X / X.std(axis=1, keepdims=True))
        """,
        """
        frame = pd.read_csv("people.csv")
        frame["shown"] = StandardScaler().fit_transform(frame[["age"]])
        train, test = train_test_split(frame[["age", "pay"]])
        train, test = train_test_split(frame.drop(columns="shown"))
        """,
    ]

    def check(self, facts: Facts) -> Iterator[Diagnostic]:
        for split in splits(facts):
            for value in (value for data in split.data for value in lineage(facts, data, split.event)):
                fitting, step = fitting_behind(facts, value), step_back(value)
                if fitting and step and fitting.name not in ENCODERS and _covers(fitting.data, step.source):
                    yield self.report(
                        fitting.event,
                        f"`{fitting.name}` learns from all the rows before {split.name}",
                        severity=Severity.INFO if _only_tunes(facts, fitting, split) else None,
                        related={split.name: split.event},
                    )


def _covers(fitted: Value, transformed: Value) -> bool:
    return rows_of(fitted) is rows_of(transformed)


def _only_tunes(facts: Facts, fitting: Fitting, split: Split) -> bool:
    """Whether a test set exists that the fit has not seen."""
    if split.tuning or part_of(fitting.data):
        return True
    others = (call for call in facts.method_calls("transform") if call.args and not _covers(fitting.data, call.args[0]))
    return split.name != "the split" and any(fitting_behind(facts, call) == fitting for call in others)
