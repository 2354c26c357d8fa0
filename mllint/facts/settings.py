"""Defaults that come from argparse, click, dataclass fields, and YAML or JSON files (Hydra's among them)."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mllint.facts.calls import FUNCTIONS, METHODS, invoke
from mllint.facts.constants import UNKNOWN, constant, text
from mllint.facts.library import models
from mllint.facts.machine import Machine, soften
from mllint.facts.names import attribute
from mllint.facts.values import Call, Class, Const, Dict, Record, Seq, Unknown, Value
from mllint.source import SourceError

_MAX_BYTES = 50_000
_MAX_DEPTH = 6
_MAX_ENTRIES = 2_000
_FLAG_DEFAULTS = {"store_true": False, "store_false": True}
_OPTIONS = "options()"


def _options_of(parser: Value) -> dict[str, Value]:
    """The defaults that a parser shares with its groups."""
    while isinstance(parser, Call) and parser.receiver and parser.method.startswith("add_"):
        parser = parser.receiver
    if parser.reads is None:
        parser.reads = {}
    found = parser.reads.setdefault(_OPTIONS, Record({})).attrs
    assert found is not None
    return found


def _option(call: Call) -> dict[str, Value]:
    flags = [flag for flag in map(text, call.args) if flag]
    long = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    name = text(call.kwargs.get("dest")) or long.lstrip("-").replace("-", "_")
    default = call.kwargs.get("default")
    action = text(call.kwargs.get("action"))
    if default is None and action in _FLAG_DEFAULTS:
        default = Const(_FLAG_DEFAULTS[action])
    if isinstance(default, Const) and isinstance(default.value, str) and "type" in call.kwargs:
        default = Const(_as_number(default.value))
    return {name: soften(default) if default and constant(default) is not None else Unknown(name)}


@models(METHODS, "add_argument")
def _add_argument(machine: Machine, call: Call) -> Value | None:
    if call.receiver:
        _options_of(call.receiver).update(_option(call))
    return None


@models(METHODS, "set_defaults")
def _set_defaults(machine: Machine, call: Call) -> Value | None:
    if call.receiver:
        _options_of(call.receiver).update({name: soften(value) for name, value in call.kwargs.items()})
    return None


@models(METHODS, "parse_args", "parse_known_args")
def _parse(machine: Machine, call: Call) -> Value | None:
    if call.receiver is None:
        return None
    parsed = Record(dict(_options_of(call.receiver)))
    return parsed if call.method == "parse_args" else Seq(machine, call.node, [parsed, Unknown("")])


@models(FUNCTIONS, "click.option")
def _click_option(machine: Machine, call: Call) -> Value | None:
    return Record(_option(call))


@models(FUNCTIONS, "os.getenv", "os.environ.get")
def _environment(machine: Machine, call: Call) -> Value | None:
    default = call.argument(1, "default")
    return soften(default) if isinstance(default, Const) and default.value is not None else None


@models(FUNCTIONS, "tyro.cli", "simple_parsing.parse", "draccus.parse")
def _parsed_dataclass(machine: Machine, call: Call) -> Value | None:
    fields = call.argument(0)
    return invoke(machine, call.node, fields, [], {}) if isinstance(fields, Class) else None


@models(FUNCTIONS, "dataclasses.field", "pydantic.Field")
def _field(machine: Machine, call: Call) -> Value | None:
    factory = call.kwargs.get("default_factory")
    return invoke(machine, call.node, factory, [], {}) if factory else call.argument(0, "default")


@models(FUNCTIONS, "argparse.Namespace", "types.SimpleNamespace", "*.EasyDict", "*.ConfigDict", "*.Munch")
@models(FUNCTIONS, "builtins.vars", "omegaconf.OmegaConf.create", "omegaconf.OmegaConf.to_container")
def _namespace(machine: Machine, call: Call) -> Value | None:
    first = call.argument(0)
    if first is None:
        return Record({name: soften(value) for name, value in call.kwargs.items()})
    return first if isinstance(first, Dict | Record) else None


@models(FUNCTIONS, "yaml.safe_load", "yaml.load", "yaml.full_load", "json.load", "omegaconf.OmegaConf.load")
def _load(machine: Machine, call: Call) -> Value | None:
    file = call.argument(0)
    for _ in range(3):  # `open(name)`, `Path(name).read_text()`
        if isinstance(file, Call):
            file = file.receiver or file.argument(0)
    name = text(file)
    if not name or not name.endswith((".yaml", ".yml", ".json")):
        return None
    found = (_read(machine, Path(folder, name)) for folder in machine.imports.search_path)
    settings = next((settings for settings in found if settings), None)
    return _as_value(settings, settings, [_MAX_ENTRIES]) if settings else None


@models(FUNCTIONS, "hydra.main")
def _hydra(machine: Machine, call: Call) -> Value | None:
    """The configuration, as the positional argument (`*`) that the decorator supplies."""
    name = text(call.argument(1, "config_name"))
    if not name:
        return None
    folder = machine.scope.module.source.path.parent / (text(call.argument(0, "config_path")) or "")
    settings = _compose(machine, folder, name, 0)
    return Record({"*": _as_value(settings, settings, [_MAX_ENTRIES])})


@models(FUNCTIONS, "hydra.utils.instantiate")
def _instantiate(machine: Machine, call: Call) -> Value | None:
    fields = dict(call.args[0].attrs or {}) if call.args and isinstance(call.args[0], Record) else {}
    target = text(fields.pop("_target_", None))
    if not target or "_partial_" in fields:
        return None
    first, *rest = target.split(".")
    callee: Value = machine.imports.top_level(first, machine.scope.module) or machine.ref(first)
    for part in rest:
        callee = attribute(machine, callee, part)
    return invoke(machine, call.node, callee, call.args[1:], {**fields, **call.kwargs})


def _compose(machine: Machine, folder: Path, name: str, depth: int) -> dict[str, Any]:
    """A Hydra configuration with the groups of its `defaults` list filled in."""
    own = _read(machine, folder / (name if name.endswith((".yaml", ".yml")) else name + ".yaml"))
    defaults = own.pop("defaults", None)
    composed: dict[str, Any] = {}
    for entry in defaults if isinstance(defaults, list) and depth < 3 else []:
        if isinstance(entry, str) and entry != "_self_":
            composed.update(_compose(machine, folder, entry, depth + 1))
        elif isinstance(entry, dict):
            for group, choice in entry.items():
                composed[str(group)] = _compose(machine, folder / str(group), str(choice), depth + 1)
    for key, value in own.items():
        both = isinstance(value, dict) and isinstance(composed.get(key), dict)
        composed[key] = {**composed[key], **value} if both else value
    return composed


def _read(machine: Machine, path: Path) -> dict[str, Any]:
    """A settings file, or nothing if it is missing, large or not a mapping."""
    try:
        data = machine.imports.workspace.read(path)
    except (SourceError, ValueError):
        return {}
    import yaml  # Costs more than linting a script, so only when there is a file to read.

    try:
        found = yaml.safe_load(data) if len(data) <= _MAX_BYTES else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _as_value(data: Any, whole: dict[str, Any], budget: list[int], depth: int = 0) -> Value:
    budget[0] -= 1  # YAML aliases can make a small file stand for a huge tree.
    if depth > _MAX_DEPTH or budget[0] < 0 or data is None or isinstance(data, list):
        return Unknown("")
    if isinstance(data, dict):
        return Record({str(key): _as_value(value, whole, budget, depth + 1) for key, value in data.items()})
    if isinstance(data, str) and data.startswith("${") and data.endswith("}"):
        found: Any = whole
        for key in data[2:-1].split("."):
            found = found.get(key, UNKNOWN) if isinstance(found, dict) else UNKNOWN
        return Unknown("") if found is UNKNOWN else _as_value(found, whole, budget, depth + 1)
    return Const(_as_number(data) if isinstance(data, str) else data, soft=True)


def _as_number(written: str) -> float | str:
    """YAML 1.1 reads `1e-3` as text, and argparse converts a default that is text."""
    try:
        return float(written)
    except ValueError:
        return written
