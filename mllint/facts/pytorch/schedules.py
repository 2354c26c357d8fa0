"""Learning-rate schedules: where they step, and whether their horizon counts batches or epochs."""

from __future__ import annotations

from mllint.facts.constants import number, options, same
from mllint.facts.context import Loop, frames, root_of
from mllint.facts.flow import ancestors
from mllint.facts.index import Facts, derived
from mllint.facts.pytorch.networks import is_lightning
from mllint.facts.pytorch.updates import Update, updates
from mllint.facts.values import Call, Const, Function, Op, Seq, Value

# The argument that says how long each schedule lasts, or how often it decays.
_HORIZONS = {
    "StepLR": (1, "step_size"),
    "MultiStepLR": (1, "milestones"),
    "CosineAnnealingLR": (1, "T_max"),
    "CosineAnnealingWarmRestarts": (1, "T_0"),
    "OneCycleLR": (2, "total_steps"),
    "CyclicLR": (3, "step_size_up"),
    "LinearLR": (3, "total_iters"),
    "PolynomialLR": (1, "total_iters"),
    "get_scheduler": (3, "num_training_steps"),
}
_FEW_EPOCHS = 10
_MOST_EPOCHS = 100
_FEWEST_BATCHES = 5
_FASTEST_BATCH_DECAY = 0.98


@derived
def _steps_by_owner(facts: Facts) -> dict[Value, list[Call]]:
    found: dict[Value, list[Call]] = {}
    for call in facts.method_calls("step", "step_update"):
        for owner in options(call.receiver):
            found.setdefault(owner, []).append(call)
    return found


def steps_of(facts: Facts, scheduler: Call) -> list[Call]:
    return _steps_by_owner(facts).get(scheduler, [])


@derived
def _updates_by_optimizer(facts: Facts) -> dict[Value, list[Update]]:
    found: dict[Value, list[Update]] = {}
    for update in updates(facts):
        for optimizer in options(update.optimizer):
            found.setdefault(optimizer, []).append(update)
    return found


def updates_of(facts: Facts, optimizer: Value | None) -> list[Update]:
    return [update for option in options(optimizer) for update in _updates_by_optimizer(facts).get(option, ())]


def is_for_lightning(built: Call) -> bool:
    """Whether an optimizer or scheduler is built in `configure_optimizers`."""
    hook = root_of(built).function
    return hook is not None and hook.name == "configure_optimizers" and is_lightning(hook.bound)


def epoch_loop(update: Update) -> Loop | None:
    """The loop around the one over batches."""
    loops = frames(update.step, Loop)
    position = loops.index(update.loop) if update.loop else 0
    return loops[position - 1] if position else None


def unit(scheduler: Call, epochs: Loop | None) -> str | None:
    """`batch` or `epoch`: what one `step()` of this schedule is meant to stand for, if the code shows it."""
    kind = scheduler.method
    position, keyword = _HORIZONS.get(kind, (2, "num_training_steps"))
    horizon = scheduler.argument(position, keyword) if kind in _HORIZONS or kind.startswith("get_") else None
    if horizon and (any(map(_counts_batches, ancestors(horizon))) or (epochs and _is_multiple_of(horizon, epochs))):
        return "batch"
    if horizon and epochs and _is_count_of(horizon, epochs):
        return "epoch"
    if kind == "OneCycleLR" and (per_epoch := scheduler.argument(4, "steps_per_epoch")):
        return "epoch" if number(per_epoch) == 1 else "batch"
    if kind == "ExponentialLR":
        return "epoch" if (number(scheduler.argument(1, "gamma")) or 1) <= _FASTEST_BATCH_DECAY else None
    length = number(horizon.items[-1] if isinstance(horizon, Seq) and horizon.items else horizon)
    rounds = number(_range_end(epochs)) if epochs else None
    if kind in ("StepLR", "MultiStepLR", "CosineAnnealingLR"):
        is_gentle = kind == "StepLR" and (number(scheduler.argument(2, "gamma")) or 0) > _FASTEST_BATCH_DECAY
        longest = min(max(rounds or _MOST_EPOCHS, _FEW_EPOCHS), 10 * _MOST_EPOCHS)
        return "epoch" if length is not None and length <= longest and not is_gentle else None
    if kind == "LambdaLR" and isinstance(factor := scheduler.argument(1, "lr_lambda"), Function):
        return "epoch" if any("epoch" in parameter.arg for parameter in factor.node.args.args) else None
    if kind == "CyclicLR" and horizon is None:
        return "batch"
    return "batch" if horizon and length and rounds and length > 10 * rounds else None


def _counts_batches(value: Value) -> bool:
    return getattr(value, "name", "") in ("builtins.len", "estimated_stepping_batches")


def _is_multiple_of(horizon: Value, epochs: Loop) -> bool:
    """`epochs * steps`. A small factor only stretches a schedule of epochs."""
    if not (isinstance(horizon, Op) and horizon.op == "Mult"):
        return False
    pairs = (horizon.operands, horizon.operands[::-1])
    return any(
        _is_count_of(one, epochs) and (number(other) or _FEWEST_BATCHES) >= _FEWEST_BATCHES for one, other in pairs
    )


def _range_end(loop: Loop) -> Value | None:
    ranges = (value for value in ancestors(loop.iterable) if isinstance(value, Call)) if loop.iterable else ()
    found = next((call for call in ranges if call.method in ("range", "trange") and call.args), None)
    return found.args[min(len(found.args), 2) - 1] if found else None


def _is_count_of(horizon: Value, loop: Loop) -> bool:
    """Whether the horizon is the number of rounds of the loop, give or take a constant."""
    end = _range_end(loop)
    ends = [end, *(end.operands[:1] if isinstance(end, Op) and end.op == "Add" else ())]
    if isinstance(horizon, Op) and horizon.op in ("Add", "Sub", "FloorDiv"):
        horizon = horizon.operands[0]
    equal = isinstance(horizon, Const) and number(horizon) is not None and number(horizon) in map(number, ends)
    return equal or any(same(horizon, one) for one in ends)
