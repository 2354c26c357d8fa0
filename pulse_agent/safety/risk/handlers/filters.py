"""Programs with a small language of their own, which mostly prints but can also write files and run commands."""

import re

from pulse_agent.safety.assessment import Kind
from pulse_agent.safety.risk.arguments import Arguments
from pulse_agent.safety.risk.call import Call
from pulse_agent.safety.risk.unknowns import ANY, NUMBER

_LONGEST_SCRIPT = 10_000
_SED_ADDRESS = (
    rf"(?:[\d$,~+!\s{NUMBER}]|/(?:\\.|\[[^\]\n\\]*\]|[^/\\\n])*+/[IM]*|\\(?P<d>[^\n])(?:\\.|(?!(?P=d))[^\\])*+(?P=d))*+"
)
_SED_COMMAND = re.compile(
    rf"""[\s;]*+{_SED_ADDRESS}(?:
      [sy](?P<s>[^\n\\])(?:\\.|\[[^\]\n\\]*\]|(?!(?P=s))[^\\])*+(?P=s)(?:\\.|(?!(?P=s))[^\\])*+(?P=s)[\dgpiImM]*+
    | [{{}}=dDgGhHnNpPxzF] | [lqQ]\ *\d* | [:btT][^;\n]* | [aic\#](?:\\.|[^\n])*
    | [rR]\ *(?P<read>[^\n]*) | [wW]\ *(?P<write>[^\n]*) | $)""",
    re.VERBOSE | re.DOTALL,
)
_AWK_TEXT = re.compile(r""""(?:\\.|[^"\\])*+"|(?:(?<=[~(,!&|{;}])|^)\s*/(?:\\.|[^/\\\n])*+/""", re.MULTILINE)
_AWK_ACTS = re.compile(r"\bsystem\b|(?<!\|)\|(?!\|)|\bgetline\b[^;}\n]*<|@|\bARGV\b|\bENVIRON\b")
_AWK_REDIRECT = re.compile(r"\bprintf?\b[^;}\n]*>")
_PERL_PART = r"(?:\\.|[^/\\@`]|@(?!\{))*+"
_PERL_PRINT = rf'print(?: \$\w+(?:\[-?\d+\])?| "[\w$ \\]*")?(?: (?:if|unless) /{_PERL_PART}/i?)?'
_PERL_PLAIN = re.compile(rf"(?:\s*+(?:(?:s|y|tr)/{_PERL_PART}/{_PERL_PART}/[gimsxd]*|{_PERL_PRINT})\s*+;?)+")
_SQL_READS = re.compile(r"\s*(select|with|explain|describe|show|summarize|\.tables|\.schema|\.headers|\.mode)\b", re.I)
_SQL_ACTS = re.compile(
    r"\b(insert|update|delete|drop|writefile|readfile|load_extension|edit)\b|\n\s*\.|'(/|~|\.\.|\w+://)", re.I
)


def sed(call: Call, given: Arguments) -> None:
    operands = [word for word in given.operands if word]  # macOS: sed -i ''
    scripts = _scripts(call, given, operands, ("-e", "--expression"))
    script, position = "\n".join(scripts), 0
    while position < len(script):
        found = _SED_COMMAND.match(script, position)
        if not found or found.end() == position or ANY in found[0]:
            call.flag(Kind.OPAQUE, "has a script that may run commands")
            break
        call.files.read(found["read"] or "")
        call.files.write(found["write"] or "")
        position = found.end()
    _inputs(call, operands, in_place=given.has("-i", "--in-place", "-I"))


def awk(call: Call, given: Arguments) -> None:
    operands = list(given.operands)
    script = "\n".join(_scripts(call, given, operands, ("-e", "--source")))
    code = _AWK_TEXT.sub('""', script.replace("\\\n", " "))
    outermost = code
    for _ in range(10):  # Within brackets, > compares.
        outermost = re.sub(r"\([^()]*\)", "", outermost)
    libraries = given.values("-i", "--include")
    if ANY in script or _AWK_ACTS.search(code) or set(libraries) - {"inplace"}:
        call.flag(Kind.OPAQUE, "has a script that may run commands or open files")
    elif _AWK_REDIRECT.search(outermost):
        named = re.findall(r'(>>?)\s*"([^"\\]*)"\s*(?=[;}\n])', script)
        if len(named) < len(re.findall(r">+", outermost[outermost.index("print") :])):
            call.flag(Kind.OPAQUE, "writes to files that are known only when it runs")
        for operator, word in named:
            (call.files.write if operator == ">" else call.files.append)(word)
    _inputs(call, [word for word in operands if not re.match(r"\w+=", word)], in_place="inplace" in libraries)


def perl(call: Call, given: Arguments) -> None:
    script = ";".join(given.values("-e", "-E"))
    if not _PERL_PLAIN.fullmatch(script) or re.search(rf"\(\?\??\{{|\$\{{\W|{ANY}", script) or given.has("-M", "-m"):
        call.flag(Kind.OPAQUE, "runs code that Pulse cannot read")
    _inputs(call, given.operands, in_place=given.has("-i"))


def cut(call: Call, given: Arguments) -> None:
    """Knows the idiom `grep -n … | cut -d: -f1`, whose result often goes into a sed script."""
    _inputs(call, given.operands, in_place=False, prints=f"{NUMBER}\n" if _takes_line_number(call, given) else ANY)


def _takes_line_number(call: Call, given: Arguments) -> bool:
    first_field = given.values("-d") == [":"] and given.values("-f") == ["1"]
    return first_field and not given.operands and call.stdin.startswith(f"{NUMBER}:")


def sql(call: Call, given: Arguments) -> None:
    database, *queries = given.operands or [""]
    text = ";".join([*queries, *given.values("-c", "-cmd")]) or call.stdin
    if (
        ANY in text
        or _SQL_ACTS.search(text)
        or not all(_SQL_READS.match(part) for part in text.split(";") if part.strip())
    ):
        call.flag(Kind.OPAQUE, "runs statements that may do more than read")
        call.files.write(database, verb="may change")
    call.files.read(database)
    call.shell.print(ANY)


def _scripts(call: Call, given: Arguments, operands: list[str], inline: tuple[str, ...]) -> list[str]:
    """The program text: from options and files, or else the first operand, which is then taken off `operands`."""
    scripts = [*given.values(*inline), *(call.files.text(word) or ANY for word in given.values("-f", "--file"))]
    scripts = scripts or ([operands.pop(0)] if operands else [])
    return scripts if sum(map(len, scripts)) <= _LONGEST_SCRIPT else [ANY]


def _inputs(call: Call, words: list[str], *, in_place: bool, prints: str = ANY) -> None:
    for word in words:
        (call.files.edit if in_place else call.files.read)(word)
    call.shell.print(prints)
