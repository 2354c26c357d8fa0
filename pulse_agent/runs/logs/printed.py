"""Metrics in what a script prints: `loss: 0.42`, dictionaries, and the bars of tqdm, Keras and Lightning."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from pulse_agent.runs.logs.rows import Row, counter_name
from pulse_agent.runs.logs.unlabelled import Unlabelled

LONGEST_LINE = 4000
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x08")
_WRAPPERS = re.compile(r"\b(?:tf\.Tensor|tensor|Array|array|np\.float\d+)\(\[?|['\"]")
_NUMBER = re.compile(
    r"(?<![\w.@])(?<![A-Za-z]-)(?P<number>[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?=\.\d)|\d+)(?:\.\d+|\.(?!\w))?(?:e[-+]?\d+)?"
    r"|\.\d+|nan|inf(?:inity)?))(?:\s?/\s*(?P<of>\d+))?(?![\w]|\.\d|:\d|\s\*)",
    re.IGNORECASE,
)
_LABEL = re.compile(r"(?P<name>[A-Za-z][\w/.@-]*)(?:\s?\((?P<aside>[\w %]+)\))?\s*(?P<sign>[:=]|\bis\b)?[\s\[#]*$")
_METRIC = re.compile(
    r"loss|cost|objective|acc|nll|mse|mae|ppl|perplexity|reward|return|auc|iou|dice|norm|(?:^|[_/])(?:lr|f1|ce|bce|err(?:or)?)$"
    r"|learning_rate|precision|recall|top-?[15]"
)
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "validating"), "val"),
    **{word: word for word in ("eval", "dev")},
}
_QUALIFIER = re.compile(
    "best|min|max|lowest|highest|previous|initial|final|baseline|target|running|total|learning|grad|gradient|"
    "d|g|generator|discriminator|gen|disc|actor|critic|policy|value|kl|recon|reconstruction|aux"
)
_METRIC_THEN_COUNTER = re.compile(r"^(.*?\b(?:loss|cost|accuracy)) (?:at|after|for|in|on) (\w+ #?\d+)\s*[:=]", re.I)
_BAR = re.compile(r"\|\s*(\d+)/\d+ \[|^\s*(\d+)/\d+ [━\[-]|(\d+)it \[|━\s+(\d+)/\d+")
_BRACKETED = re.compile(r"^\s*\[\s*(\d+),\s*(\d+)\]|epoch:? ?\[?(\d+)(?:/\d+)?\]? ?\[\s*(\d+)/", re.IGNORECASE)
_LEADING_COUNT = re.compile(r"^\s*\[?\s*(\d+)(?:/\d+)?\]?[:\s]\s*[A-Za-z|]")


@dataclass
class PrintedMetrics:
    """Takes output in pieces of any size, and gives a row for each line or redraw that has metrics."""

    unlabelled: Unlabelled | None = None
    pending: str = ""
    epoch: float | None = None
    """The last one named, as by a heading `Epoch 3/10`, for the lines that follow."""
    attempt: float | None = None
    drawn: dict[str, str] = field(default_factory=dict)
    """What the bar showed last. A redraw repeats old values, which are not new points."""

    def feed(self, text: str) -> list[Row]:
        *lines, self.pending = re.split(r"[\r\n]+", self.pending + text)
        self.pending = self.pending[-LONGEST_LINE:]
        return [row for line in lines if (row := self._read(line[:LONGEST_LINE]))]

    def finish(self) -> list[Row]:
        return self.feed("\n")

    def _read(self, line: str) -> Row | None:
        # Long runs of spaces or digits would make the patterns slow.
        line = _WRAPPERS.sub("", _ESCAPES.sub("", line))
        named = self.unlabelled.numbers(line) if self.unlabelled else {}
        line = " ".join(line.split())
        line = _METRIC_THEN_COUNTER.sub(r"\2 \1:", re.sub(r"\d{60,}", "#", line))
        labelled = _numbers(line)
        row = Row.of(labelled if any(map(_METRIC.search, labelled)) else labelled | named)
        if bracketed := _BRACKETED.search(line):
            row.epoch, row.step = (float(number) for number in bracketed.groups() if number)
        if bar := _BAR.search(line):
            row.step = float(next(filter(None, bar.groups()))) if row.step is None else row.step
            shown = {name: repr(value) for name, value in row.values.items()}
            row.values = {name: value for name, value in row.values.items() if self.drawn.get(name) != shown[name]}
            self.drawn = shown or self.drawn
        elif row.step is None and row.epoch is None and (leading := _LEADING_COUNT.match(line)):
            row.step = float(leading[1])
        row.epoch = self.epoch = self.epoch if row.epoch is None else row.epoch
        row.attempt = self.attempt = self.attempt if row.attempt is None else row.attempt
        return row if row.values else None


def _numbers(line: str) -> dict[str, float]:
    """Each number is named by the words between it and the number before."""
    numbers: dict[str, float] = {}
    position, split = 0, ""
    for found in _NUMBER.finditer(line):
        before, position = line[position : found.start()][-120:], found.end()
        label = _LABEL.search(before)
        words = re.findall(r"[a-z]+", before[: label.start() if label else None].lower())
        words += (label["aside"] or "").lower().split() if label else []
        stated = next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), "")
        split = stated or split
        if label is None or _is_prose(found, label["sign"]):
            continue
        name, value = label["name"].lower().rstrip(".-"), float(found["number"].replace(",", ""))
        if counter_name(name):
            numbers.setdefault(name, value)
            split = split if split != "train" else ""
            continue
        name = "_".join([*filter(_QUALIFIER.fullmatch, words[-3:]), name])
        if _METRIC.search(name) and _is_plausible(name, found["number"], label["sign"]):
            numbers.setdefault(_within(name, split), value / (float(found["of"] or 1) or 1))
        elif label["sign"] in (":", "=") and not found["of"] and not found["number"].isdigit():
            numbers.setdefault(_within(name, stated), value)
    return numbers


def _is_prose(number: re.Match[str], sign: str | None) -> bool:
    """Messages speak of NaN without reporting one, and a false NaN would be a critical finding."""
    is_word = number["number"][-1].isalpha()
    return is_word and (sign == "is" or bool(re.fullmatch(r"( [a-z]+){2,}\W*", number.string[number.end() :])))


def _is_plausible(name: str, number: str, sign: str | None) -> bool:
    """`Error: 404` and `loss 3 times` are prose."""
    return not number.lstrip("+-").isdigit() or (sign is not None and "err" not in name) or name == "lr"


def _within(name: str, split: str) -> str:
    """In `val Loss: 0.2 Acc: 0.9` the split goes for both."""
    parts = set(re.split(r"[_/.-]", name))
    if not split or parts & _SPLITS.keys() or parts & {"lr", "learning", "norm", "gnorm"}:
        return name
    return f"{split}_{name}"
