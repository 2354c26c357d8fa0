"""What a variable is, as far as its name tells. How its values behave can overrule this: see `Series.role`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache


class Role(StrEnum):
    LOSS = "loss"
    """Lower is better."""
    SCORE = "score"
    """Higher is better, and it is a fraction or a percentage."""
    CONTEST = "contest"
    """A GAN or RL loss, which has no reason to fall."""
    REWARD = "reward"
    SUM = "sum"
    """Adds up and is reset, so one reading says little."""
    COUNTER = "counter"
    RATE = "rate"
    GRADIENT = "gradient"
    MEMORY = "memory"
    PACE = "pace"
    BEST = "best"
    """Bookkeeping such as `best_loss`, which often starts at infinity."""
    SETTING = "setting"
    OTHER = "other"


@dataclass(frozen=True)
class Meaning:
    role: Role
    held_out: bool = False
    may_be_sum: bool = False
    may_be_term: bool = False
    """As `kl_loss` is: its name says more than which data it is of, or how it is averaged."""
    may_be_residual: bool = False


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LOSS = _words(
    "loss losses cost costs objective nll ce xent bce mse rmse mae sse huber hinge err error errors ppl perplexity bpc"
)
_SCORE = _words("acc accs accuracy accuracies f1 auc auroc precision recall iou miou dice top1 top5 acc1 acc5")
_CONTEST = _words("d g gen generator disc dis discriminator critic actor policy pi pg td q qf vf adv gan real fake gp")
_HELD_OUT = _words("val valid validation test testing eval evaluation dev holdout heldout vloss vacc va te")
_SUM = _words("running total tot sum cum cumulative accum accumulated epoch tr")
_SETTING = _words(
    "weight weights scale coef coeff lambda factor threshold thresh tol tolerance patience decay smoothing eps "
    "target goal interval every freq size fn args cfg config opts hparams delta diff std var gap ratio margin time"
)
_ACCUMULATION = _words("grad grads gradient steps iters batches")
"""Beside these, `acc` is no accuracy."""
_BEST = _words("best min max lowest highest prev previous old initial init first start baseline")
_COUNTER = _words(
    "step steps epoch epochs it iter iters iteration i j idx index batch batches n num count counter total correct "
    "seen tokens samples episode fold trial seed rank"
)
_PLAIN = _words("train training avg average mean batch step history list value last current logs metrics meter")
_RATE = re.compile(r"\blrs?\d*\b|\blearning ?rates?\b")
_GRADIENT = re.compile(r"\b(grad(ient)?s?|g|total) ?norms?\b")
_CRITIC = re.compile(r"\b(value|entropy) loss")
_RETURN = re.compile(r"\b(ep|episode|episodic) (rets?|scores?)\b")
_ALIASES = {"l": "loss", "J": "loss", "L": "loss", "vloss": "val loss", "tloss": "loss", "vacc": "val acc"}


def words_of(name: str) -> list[str]:
    """`self.valLoss[0]` is val, loss, 0."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _ALIASES.get(name, name)).lower()
    spaced = re.sub(r"cross[ _-]?entropy", " xent ", spaced)
    spaced = re.sub(r"\b(train|val|valid|test|avg|log)(loss|acc)", r"\1 \2", spaced)
    spaced = re.sub(r"(?<![a-z])([dg])(loss)|(loss)(\d+)", lambda found: " ".join(filter(None, found.groups())), spaced)
    return [word for word in re.findall(r"[a-z0-9]+", spaced) if word != "self"]


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> Meaning:
    # An AverageMeter keeps its latest value in `.val`.
    words = words_of(name.removesuffix(".val"))
    said = frozenset(words)
    role = Role.SUM if name.endswith(".sum") else _role(words, said)
    return Meaning(
        role,
        held_out=bool(said & _HELD_OUT),
        may_be_sum=bool(said & _SUM),
        may_be_term=bool(said - _LOSS - _HELD_OUT - _SUM - _PLAIN),
        may_be_residual=role is Role.LOSS and said & _LOSS <= {"err", "error", "errors"},
    )


@lru_cache(maxsize=256)
def is_evaluation(function: str) -> bool:
    """Whether a function's name says that it runs on held-out data."""
    said = set(words_of(function.rpartition(".")[2]))
    return bool(said & (_HELD_OUT | {"evaluate", "validate"})) and "train" not in said


def _role(words: list[str], said: frozenset[str]) -> Role:
    phrase = " ".join(words)
    is_metric = said & (_LOSS | _SCORE)
    by_priority = (
        (Role.SETTING, said & _SETTING),
        (Role.SETTING, "acc" in said and said & _ACCUMULATION),
        (Role.BEST, said & _BEST and phrase != "grad norm first"),
        (Role.COUNTER, said & {"n", "num", "count", "counter"}),
        (Role.SETTING, _RATE.search(phrase) and said & {"base", "peak", "final", "end", "warmup", "mult", "gamma"}),
        (Role.RATE, _RATE.search(phrase) and not is_metric),
        (Role.GRADIENT, _GRADIENT.search(phrase) and "clip" not in said),
        (Role.MEMORY, said & {"memory", "mem", "rss"}),
        (Role.CONTEST, is_metric and (said & _CONTEST or _CRITIC.search(phrase))),
        (Role.LOSS, said & {"loss", "losses"}),
        (Role.SCORE, said & _SCORE),
        (Role.LOSS, said & _LOSS),
        (Role.REWARD, said & {"reward", "rewards", "rew", "return", "returns"} or _RETURN.search(phrase)),
        (Role.COUNTER, words and words[-1] in _COUNTER),
    )
    return next((role for role, applies in by_priority if applies), Role.OTHER)
