"""What the numbers in an array are: raw pixels or scaled ones, class numbers or one-hot rows."""

from __future__ import annotations

from collections.abc import Container
from itertools import takewhile
from typing import NamedTuple

from mllint.facts.constants import constant, is_none, number, text
from mllint.facts.data_fitting import SCALERS, SCALING_FUNCTIONS
from mllint.facts.data_lineage import ARITHMETIC, COLUMNS, SAME, TRANSFORM, Step, history
from mllint.facts.data_parts import is_bundled_dataset, part_of
from mllint.facts.data_torchvision import is_dataset
from mllint.facts.data_uses import unfitted
from mllint.facts.values import Attr, Call, Item, Op, Seq, Value

ONE_HOT, INTEGER, MULTI_LABEL, STANDARDISED = "one-hot", "integer", "multi-label", "standardised"

_IMAGE_SETS = ("mnist", "fashion_mnist", "cifar10", "cifar100")
_LABEL_MAKERS = {
    **dict.fromkeys(("to_categorical", "get_dummies", "one_hot", "OneHotEncoder"), ONE_HOT),
    **dict.fromkeys(("LabelEncoder", "argmax"), INTEGER),
    **dict.fromkeys(("StandardScaler", "RobustScaler", "scale", "zscore"), STANDARDISED),
    "MultiLabelBinarizer": MULTI_LABEL,
}
_LABELLED_SETS = {
    **dict.fromkeys(("load_iris", "load_digits", "load_wine", "load_breast_cancer"), INTEGER),
    **dict.fromkeys(("make_classification", "make_blobs", "make_moons", "make_circles"), INTEGER),
    "make_multilabel_classification": MULTI_LABEL,
}
_LABEL_MODES = {"categorical": ONE_HOT, "sparse": INTEGER, "int": INTEGER, "binary": INTEGER}
_FLOWS = ("flow", "flow_from_directory", "flow_from_dataframe")
_DATASET_METHODS = ("batch", "shuffle", "prefetch", "cache", "repeat", "take", "skip")
_NORMALISING_OPTIONS = ("preprocessing_function", "featurewise_std_normalization", "samplewise_std_normalization")


class Labels(NamedTuple):
    format: str
    made: Call


class Scale(NamedTuple):
    """The data is `source * factor + offset`, after the `scalers`. `steps` are those that changed its size."""

    source: Value
    factor: float
    offset: float
    scalers: list[str]
    steps: list[Step]


def unbatched(value: Value) -> tuple[Value, Value | None]:
    """The inputs and labels under a `tf.data` pipeline that maps nothing; else the value itself."""
    while isinstance(value, Call) and value.receiver and value.method in _DATASET_METHODS:
        value = value.receiver
    if isinstance(value, Call) and value.method == "from_tensor_slices":
        pair = value.argument(0)
        if isinstance(pair, Seq) and pair.exact and len(pair.items) == 2:
            return pair.items[0], pair.items[1]
    return value, None


def image_generator(value: Value) -> Call | None:
    """The `ImageDataGenerator` that a flow of batches comes from."""
    if isinstance(value, Call) and value.method in _FLOWS and isinstance(value.receiver, Call):
        return value.receiver if value.receiver.method == "ImageDataGenerator" else None
    return None


def _maker(step: Step) -> str:
    """The name of the function or the transformer's class behind a step."""
    if not isinstance(step.value, Call):
        return "one_hot"  # `np.eye(n)[y]`
    transformer = unfitted(step.value.receiver)
    is_transformer = step.value.method.endswith("transform") and isinstance(transformer, Call)
    return transformer.method if is_transformer and isinstance(transformer, Call) else step.value.method


def labels_of(value: Value, *, with_inputs: bool = False) -> Labels | None:
    """The format of labels; `with_inputs` if `value` is a data set or a generator that holds both."""
    if with_inputs:
        source, labels = unbatched(value)
        if isinstance(source, Call) and image_generator(source) and source.method == "flow":
            labels = source.argument(1, "y")
        return labels_of(labels) if labels else _batch_labels(source)
    for step in history(value):
        if step.kind == TRANSFORM:
            made = step.value if isinstance(step.value, Call) else getattr(step.value, "base", None)
            found = _LABEL_MAKERS.get(_maker(step))
            return Labels(found, made) if found and isinstance(made, Call) else None
        if step.kind in (ARITHMETIC, COLUMNS) or (step.kind == SAME and _flattens(step)):
            return None
        value = step.source
    return _dataset_labels(value)


def _flattens(step: Step) -> bool:
    return isinstance(step.value, Call) and step.value.method in ("ravel", "flatten")


def _dataset_labels(source: Value) -> Labels | None:
    part = part_of(source)
    if part and is_bundled_dataset(part.split) and part.column == 1 and "housing" not in part.split.name:
        return Labels(INTEGER, part.split)
    is_target = isinstance(source, Attr) and source.name == "target"
    if isinstance(source, Attr | Item) and (is_target or (isinstance(source, Item) and constant(source.index) == 1)):
        made = source.base
        if isinstance(made, Call) and made.name.startswith("sklearn.") and made.method in _LABELLED_SETS:
            return Labels(_LABELLED_SETS[made.method], made)
    return None


def _batch_labels(source: Value) -> Labels | None:
    if not isinstance(source, Call) or source.spread or len(source.args) > 1:
        return None
    if image_generator(source):
        keyword, default = "class_mode", "categorical"
    elif source.name.startswith("keras.") and source.method.endswith("_dataset_from_directory"):
        keyword, default = "label_mode", "int"
    else:
        return None
    found = _LABEL_MODES.get((text(source.kwargs[keyword]) or "") if keyword in source.kwargs else default)
    return Labels(found, source) if found else None


def scale_of(value: Value, since: Container[Value] = ()) -> Scale | None:
    """How inputs were rescaled since their source, or one of `since`. None if a step may have done so unseen."""
    value, _ = unbatched(value)
    factor, offset = 1.0, 0.0
    if generator := image_generator(value):
        assert isinstance(value, Call)
        rescale = generator.kwargs.get("rescale")
        given = 1.0 if rescale is None or is_none(rescale) else number(rescale)
        if given is None or generator.spread or generator.args or generator.kwargs.keys() & _NORMALISING_OPTIONS:
            return None
        factor, value = given, (value.argument(0, "x") if value.method == "flow" else None) or value
    scalers: list[str] = []
    steps = []
    for step in takewhile(lambda step: step.value not in since, history(value)):
        value = step.source
        if step.kind == TRANSFORM and _maker(step) in SCALERS | SCALING_FUNCTIONS:
            scalers.append(_maker(step))
        elif step.kind == ARITHMETIC and (line := _as_line(step)):
            factor, offset = factor * line[0], offset + factor * line[1]
        elif step.kind in (ARITHMETIC, TRANSFORM) and _maker(step) != "fillna":
            return None
        else:
            continue
        steps.append(step)
    return Scale(value, factor, offset, scalers, steps)


def _as_line(step: Step) -> tuple[float, float] | None:
    """The factor and offset of arithmetic with a constant."""
    assert isinstance(step.value, Op)
    left, right = step.value.operands
    by = number(right if step.source is left else left)
    if not by or abs(by) > 1e30 or (step.source is right and step.value.op in ("Sub", "Div")):
        return None
    return {"Mult": (by, 0.0), "Div": (1 / by, 0.0), "Add": (1.0, by), "Sub": (1.0, -by)}[step.value.op]


def pixel_source(source: Value) -> Call | None:
    """The call that loaded it, if `source` is images with values from 0 to 255."""
    if isinstance(source, Call):
        from_files = image_generator(source) or source.method == "image_dataset_from_directory"
        return source if from_files and not source.target else None
    if isinstance(source, Attr) and source.name == "data" and isinstance(source.base, Call):
        return source.base if is_dataset(source.base) else None
    part = part_of(source)
    return part.split if part and part.column == 0 and part.split.name.split(".")[-2:][0] in _IMAGE_SETS else None
