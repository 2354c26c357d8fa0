"""Preprocessing that learns from data."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from mllint.facts.constants import text
from mllint.facts.context import exclusive
from mllint.facts.data_lineage import APPLYING
from mllint.facts.data_statistics import is_per_sample, statistic_in
from mllint.facts.data_uses import steps_of, unfitted
from mllint.facts.index import Facts, derived
from mllint.facts.values import Call, Event, Item, Seq, Value
from mllint.facts.vocabulary import words

SCALERS = words("StandardScaler MinMaxScaler MaxAbsScaler RobustScaler QuantileTransformer PowerTransformer")
SCALING_FUNCTIONS = frozenset({"scale", "minmax_scale", "maxabs_scale", "robust_scale", "zscore"})
# These only list the categories. That leaks nothing, but a second fit may number them differently.
ENCODERS = words("LabelEncoder LabelBinarizer MultiLabelBinarizer OneHotEncoder OrdinalEncoder Tokenizer")
_LEARNING = SCALERS | words(
    "KBinsDiscretizer TargetEncoder SimpleImputer Imputer KNNImputer IterativeImputer PCA KernelPCA "
    "IncrementalPCA TruncatedSVD FastICA NMF LinearDiscriminantAnalysis SelectKBest SelectPercentile "
    "SelectFromModel SelectFpr SelectFdr RFE RFECV SequentialFeatureSelector VarianceThreshold CountVectorizer "
    "TfidfVectorizer TfidfTransformer WOEEncoder CatBoostEncoder LeaveOneOutEncoder MEstimateEncoder MeanEncoder "
    "JamesSteinEncoder GenericUnivariateSelect SelectFwe FactorAnalysis PLSSVD SparsePCA"
)
_LIBRARIES = ("sklearn.", "imblearn.", "category_encoders.", "feature_engine.")


class Fitting(NamedTuple):
    """`event` learns from `data`. `transformer` is the scikit-learn object that does, if there is one."""

    event: Event
    name: str
    data: Value
    transformer: Call | None = None

    @property
    def subject(self) -> str:
        return f"`{self.name}`" if self.name.isidentifier() else f"this {self.name}"


def _learner_in(transformer: Value | None, depth: int = 0) -> str | None:
    """The class name of a transformer, or of its first step, that learns from the data."""
    if not isinstance(transformer, Call) or not transformer.name.startswith(_LIBRARIES) or depth > 3:
        return None
    if transformer.method in _LEARNING:
        is_fixed = text(transformer.kwargs.get("strategy")) == "constant" or "vocabulary" in transformer.kwargs
        return None if is_fixed else transformer.method
    return next(filter(None, (_learner_in(step, depth + 1) for step in steps_of(transformer))), None)


@derived
def fits(facts: Facts) -> dict[Value, list[Fitting]]:
    """The fits of each transformer that learns, and of each encoder."""
    found: dict[Value, list[Fitting]] = defaultdict(list)
    transforming = {unfitted(call.receiver) for call in facts.method_calls(*APPLYING, "get_support")}
    for call in facts.method_calls("fit", "fit_transform", "fit_on_texts"):
        transformer, data = unfitted(call.receiver), call.argument(0, "X", "y", "raw_documents")
        if isinstance(transformer, Call) and data and transformer in transforming:
            is_encoder = transformer.name.startswith(("sklearn.", "keras.")) and transformer.method in ENCODERS
            if name := transformer.method if is_encoder else _learner_in(transformer):
                found[transformer].append(Fitting(call, name, data, transformer))
    return found


def fitting_behind(facts: Facts, value: Value) -> Fitting | None:
    """What was learned from data to compute this value in its last step."""
    if isinstance(value, Event) and (statistic := statistic_in(value)):
        return Fitting(value, *statistic)
    if isinstance(value, Item) and value.index and facts.named("get_support"):  # `X.loc[:, selector.get_support()]`
        masks = (part for part in _indices(value.index) if isinstance(part, Call) and part.method == "get_support")
        return next((_last_fit(facts, mask) for mask in masks), None)
    if not isinstance(value, Call):
        return None
    if value.method in SCALING_FUNCTIONS and value.name.startswith(("sklearn.", "scipy.")) and value.args:
        return None if is_per_sample(value, 1) else Fitting(value, value.method, value.args[0])
    return _last_fit(facts, value) if value.method in APPLYING else None


def _indices(index: Value) -> list[Value | None]:
    parts = index.items if isinstance(index, Seq) else [index]
    return [part.index if isinstance(part, Item) else part for part in parts]


def _last_fit(facts: Facts, use: Call) -> Fitting | None:
    transformer = unfitted(use.receiver)
    own = fits(facts).get(transformer, []) if transformer else []
    return next((fit for fit in reversed(own) if fit.event.order <= use.order and not exclusive(fit.event, use)), None)
