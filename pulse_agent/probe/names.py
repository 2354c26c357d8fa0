"""What a name suggests. The probe only decides what is worth reading; the brain decides what it means."""

from __future__ import annotations

import functools
import re

_LOSS = re.compile(
    r"loss|cost|objective|nll|elbo|cross_?entropy|(?<![a-z])(err|mse|mae|rmse|xent|b?ce)(?![a-z])", re.IGNORECASE
)
_METRIC = re.compile(
    r"metric|score|reward|return|error|perplex|entropy|history|curve|norm|precision|recall"
    r"|(?<![a-z])(acc|auc|f1|r2|iou|ppl|lrs?(?![a-z])|kl|bleu|dice|hist|logs?(?![a-z])|stats|results?)",
    re.IGNORECASE,
)
_COUNTER = re.compile(
    r"(.*[._])?(i|j|k|b|t|n|it|itr|iter|iters|iteration|iter_num|step|steps|update|updates|episode|batch|idx|start)"
    r"(_?(i|id|idx|index|num|count))?"
)
_EPOCH = re.compile(r"(.*[._])?(e|ep|epoch)(_?(i|id|idx|index|num))?")


@functools.lru_cache(maxsize=4096)
def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name))


def names_a_loss(name: str) -> bool:
    """For a float. As a list or an integer, a single letter is something else."""
    return name in ("l", "L", "J") or is_loss(name)


@functools.lru_cache(maxsize=4096)
def is_metric(name: str) -> bool:
    return is_loss(name) or bool(_METRIC.search(name))


@functools.lru_cache(maxsize=4096)
def counting_role(name: str) -> str:
    """`epoch`, `step`, or nothing."""
    return "epoch" if _EPOCH.fullmatch(name) else "step" if _COUNTER.fullmatch(name) else ""
