"""What PyTorch's optimizers and parameters say: learning rates, the step, and the size of the gradient."""

from __future__ import annotations

import math
import sys
from typing import Any

from pulse_agent.probe.arrays import TORCH
from pulse_agent.probe.attributes import dig
from pulse_agent.probe.kinds import kind_of, read_scalar
from pulse_agent.probe.survey import Survey
from pulse_agent.probe.variables import Observation

_MOST_GROUPS = 8
_MOST_MODULES = 2000


def learning_rates(survey: Survey) -> list[Observation]:
    found: list[Observation] = []
    for name, optimizer in survey.optimizers:
        for index, group in enumerate(_groups(optimizer)[:_MOST_GROUPS]):
            rate = read_scalar(group.get("lr"), devices=False)
            if rate is not None:
                found.append((f"lr[{index}]" if index else "lr", rate, "optimizer", name, None))
    return found


def optimizer_steps(survey: Survey, devices: bool) -> dict[str, int]:
    """Most optimizers count their steps. SGD does not, but it writes to each weight once a step."""
    counts: dict[str, int] = {}
    for _, optimizer in survey.optimizers:
        states = dig(optimizer, "state")
        state = next(iter(dict.values(states)), None) if issubclass(type(states), dict) else None
        if type(state) is dict and "step" in state:
            source, count = "optimizer", read_scalar(state["step"], devices)
        else:
            # Initialisation wrote to it once.
            source, count = "weights", max(_versions(_ends(optimizer)), default=0) - 1
        if count is not None and math.isfinite(count):
            counts[source] = max(counts.get(source, 0), int(count))
    return counts


def weight_writes(survey: Survey) -> int | None:
    """Not where an optimizer is fused, since those write without counting."""
    if any(group.get("fused") for _, optimizer in survey.optimizers for group in _groups(optimizer)):
        return None
    versions = [version for _, optimizer in survey.optimizers for version in _versions(_ends(optimizer))]
    return sum(versions) if versions else None


def gradient_norms(survey: Survey, updating: bool, devices: bool) -> list[Observation]:
    """Of the whole gradient, and of the first and the last weight matrix. Nothing unless the gradient is there."""
    if survey.delicate and not updating:
        return []
    owners = [
        (name, [parameter for group in _groups(optimizer) for parameter in group.get("params", ())])
        for name, optimizer in survey.optimizers
    ] or [("", _parameters(model)) for model in survey.models[:1]]
    found: list[Observation] = []
    for name, parameters in owners:
        norms = _norms(parameters, updating, devices)
        labels = ("grad_norm", "grad_norm_first", "grad_norm_last")
        found += [(label, norm, "gradient", name, None) for label, norm in zip(labels, norms)]
    return found


def _norms(parameters: list[Any], updating: bool, devices: bool) -> list[float]:
    trained = [item for item in parameters if kind_of(item).arrays is TORCH and item.is_leaf and item.requires_grad]
    gradients = [parameter.grad for parameter in trained]
    # The backward pass reaches the first layer last.
    if not gradients or (gradients[0] is None and not updating):
        return []
    gradients = [item for item in gradients if kind_of(item).arrays is TORCH and not item.is_sparse]
    if not gradients or not TORCH.readable(gradients[0], devices):
        return []
    torch = sys.modules["torch"]
    matrices = [index for index, gradient in enumerate(gradients) if gradient.dim() > 1] or [0]
    device = gradients[0].device
    with torch.no_grad():
        each = torch._foreach_norm(gradients)
        mixed = any(norm.device != device for norm in each)
        norms = torch.stack([norm.to(device) for norm in each] if mixed else each).float()
        values: list[float] = torch.stack([norms.norm(), norms[matrices[0]], norms[matrices[-1]]]).tolist()
    # Outside the optimizer's step, a zero is more likely to have been cleared than computed.
    return values if updating or (values[1] != 0 and values[2] != 0) else []


def _groups(optimizer: Any) -> list[dict[str, Any]]:
    groups = dig(optimizer, "param_groups")
    return [group for group in groups if type(group) is dict] if type(groups) is list else []


def _ends(optimizer: Any) -> list[Any]:
    """The first and the last parameters of its groups; either end of a model may be frozen."""
    lists = [group.get("params") for group in _groups(optimizer)[:_MOST_GROUPS]]
    return [parameter for items in lists if type(items) is list for parameter in (*items[:1], *items[-1:])]


def _versions(parameters: list[Any]) -> list[int]:
    return [item._version for item in parameters if kind_of(item).arrays is TORCH and not item.is_inference()]


def _parameters(model: Any) -> list[Any]:
    found: list[Any] = []
    waiting = [model]
    for _ in range(_MOST_MODULES):
        if not waiting:
            break
        module = waiting.pop()
        own, children = dig(module, "_parameters"), dig(module, "_modules")
        found += own.values() if kind_of(own).role == "dict" else ()
        waiting += reversed(children.values()) if kind_of(children).role == "dict" else ()
    return found
