"""Preprocessing that learns from data, and the splits that it should come after."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mllint.facts.constants import constant, number, text
from mllint.facts.context import exclusive
from mllint.facts.data_lineage import ROWS, is_row_slice, rows_of, step_back
from mllint.facts.data_names import label_of, says_held_out
from mllint.facts.data_parts import is_fold_split
from mllint.facts.data_uses import steps_of, unfitted, uses
from mllint.facts.index import Facts, derived
from mllint.facts.values import Call, Event, Item, Op, Value
from mllint.facts.vocabulary import words

SCALERS = words("StandardScaler MinMaxScaler MaxAbsScaler RobustScaler QuantileTransformer PowerTransformer")
SCALING_FUNCTIONS = frozenset({"scale", "minmax_scale", "maxabs_scale", "robust_scale", "zscore"})
# These only list the categories. That leaks nothing, but a second fit may number them differently.
ENCODERS = words("LabelEncoder LabelBinarizer MultiLabelBinarizer OneHotEncoder OrdinalEncoder")
_LEARNING = SCALERS | words(
    "KBinsDiscretizer TargetEncoder SimpleImputer Imputer KNNImputer IterativeImputer PCA KernelPCA "
    "IncrementalPCA TruncatedSVD FastICA NMF LinearDiscriminantAnalysis SelectKBest SelectPercentile "
    "SelectFromModel SelectFpr SelectFdr RFE RFECV SequentialFeatureSelector VarianceThreshold CountVectorizer "
    "TfidfVectorizer TfidfTransformer"
)
_STATISTICS = frozenset({"mean", "median", "mode", "std", "nanmean", "nanmedian"})
_CROSS_VALIDATING = ("cross_val_score", "cross_validate", "cross_val_predict", "learning_curve", "validation_curve")


class Fitting(NamedTuple):
    """`event` learns from `data`. `transformer` is the scikit-learn object that does, if there is one."""

    event: Event
    name: str
    data: Value
    transformer: Call | None = None

    @property
    def subject(self) -> str:
        return f"`{self.name}`" if self.name.isidentifier() else f"this {self.name}"


class Split(NamedTuple):
    """`data` is divided at `event`. A split for `tuning` only guides choices, and gives no final score."""

    event: Event
    name: str
    data: list[Value]
    tuning: bool = False


def _learner_in(transformer: Value | None, depth: int = 0) -> str | None:
    """The class name of a transformer, or of its first step, that learns from the data."""
    if not isinstance(transformer, Call) or not transformer.name.startswith(("sklearn.", "imblearn.")) or depth > 3:
        return None
    if transformer.method in _LEARNING:
        is_fixed = text(transformer.kwargs.get("strategy")) == "constant" or "vocabulary" in transformer.kwargs
        return None if is_fixed else transformer.method
    return next(filter(None, (_learner_in(step, depth + 1) for step in steps_of(transformer))), None)


@derived
def fits(facts: Facts) -> dict[Value, list[Fitting]]:
    """The fits of each transformer that learns, and of each encoder."""
    found: dict[Value, list[Fitting]] = defaultdict(list)
    transforming = {unfitted(call.receiver) for call in facts.method_calls("transform", "fit_transform")}
    for call in facts.method_calls("fit", "fit_transform"):
        transformer, data = unfitted(call.receiver), call.argument(0, "X", "y", "raw_documents")
        if isinstance(transformer, Call) and data and transformer in transforming:
            is_encoder = transformer.name.startswith("sklearn.") and transformer.method in ENCODERS
            if name := transformer.method if is_encoder else _learner_in(transformer):
                found[transformer].append(Fitting(call, name, data, transformer))
    return found


def fitting_behind(facts: Facts, value: Value) -> Fitting | None:
    """What was learned from data to compute this value in its last step."""
    if isinstance(value, Op) and value.op in ("Sub", "Div"):
        return _statistic(value, value.operands[1], "normalisation")
    if not isinstance(value, Call):
        return None
    if value.method == "fillna":
        return _statistic(value, value.argument(0, "value"), "fill")
    if value.method in SCALING_FUNCTIONS and value.name.startswith(("sklearn.", "scipy.")) and value.args:
        return None if _is_per_sample(value, 1) else Fitting(value, value.method, value.args[0])
    transformer = unfitted(value.receiver)
    if value.method not in ("transform", "fit_transform") or transformer is None:
        return None
    earlier = (fit for fit in reversed(fits(facts).get(transformer, ())) if fit.event.order <= value.order)
    return next((fit for fit in earlier if not exclusive(fit.event, value)), None)


def _statistic(event: Event, value: Value | None, purpose: str) -> Fitting | None:
    if isinstance(value, Item):  # `column.mode()[0]`
        value = value.base
    if isinstance(value, Op) and value.op == "Add" and number(value.operands[1]) is not None:  # `std + 1e-8`
        value = value.operands[0]
    if not isinstance(value, Call) or value.method not in _STATISTICS:
        return None
    data = value.receiver or value.argument(0)
    if data is None or _is_per_sample(value, 0 if value.receiver else 1):
        return None
    return Fitting(event, f"{value.method} {purpose}", data)


def _is_per_sample(call: Call, axis_position: int) -> bool:
    given = call.argument(axis_position, "axis", "dim")
    axis = constant(given)
    return given is not None and axis is not None and 0 not in (axis if isinstance(axis, tuple) else (axis,))


@derived
def splits(facts: Facts) -> list[Split]:
    found = [
        Split(call, "the split", call.args)
        for call in facts.named("train_test_split")
        if call.name.startswith("sklearn.")
    ]
    found += (Split(call, "the split", call.args[:1]) for call in facts.library_calls("torch.utils.data.random_split"))
    for call in facts.named(*_CROSS_VALIDATING):
        if call.name.startswith("sklearn.") and (data := call.argument(1, "X")):
            found.append(Split(call, "cross-validation", [data]))
    found += (Split(call, "cross-validation", call.args[:1]) for call in facts.named("split") if is_fold_split(call))
    for call in facts.method_calls("fit"):
        model, data = unfitted(call.receiver), call.argument(0, "X", "x")
        if data and isinstance(model, Call) and model.method.endswith("SearchCV"):
            found.append(Split(call, "the cross-validated search", [data]))
        elif data and number(call.kwargs.get("validation_split")):
            found.append(Split(call, "the validation split", [data], tuning=True))
    return sorted([*found, *_sliced(facts)], key=lambda split: split.event.order)


def _sliced(facts: Facts) -> Iterator[Split]:
    """Splits by indexing: one selection of rows trains a model that another evaluates, or `X[:n]` is named for it."""
    for use in uses(facts):
        if use.training:
            one, other = rows_of(use.training.inputs), rows_of(use.inputs)
            if isinstance(one, Item) and isinstance(other, Item) and one.base is other.base and one is not other:
                yield from [Split(one, "the split", [one.base])] if _selects_rows(one) else []
    sliced: dict[Value, list[Item]] = defaultdict(list)
    for item in facts.of_kind(Item):
        if is_row_slice(item):
            sliced[item.base].append(item)
    for base, items in sliced.items():
        sides = {says_held_out(label_of(item)): item for item in items} if len(items) > 1 else {}
        if True in sides and False in sides:
            yield Split(sides[False], "the split", [base])


def _selects_rows(item: Item) -> bool:
    step = step_back(item)
    return step is not None and step.kind == ROWS and isinstance(item.node, ast.Subscript)
