"""Programs that run another in a changed setting."""

import os
import re
from dataclasses import replace

from pulse_agent.safety.assessment import Kind
from pulse_agent.safety.risk.arguments import Arguments
from pulse_agent.safety.risk.builtins import assign
from pulse_agent.safety.risk.call import Call
from pulse_agent.safety.risk.places import is_secret_variable
from pulse_agent.safety.risk.table import programs
from pulse_agent.safety.risk.unknowns import ANY

ENVIRONMENT = f"{ANY}={ANY}\n"
"""What `env` prints."""
# More likely the name of a session, a job or a partition than a program.
_ALSO_PLAIN_WORDS = ("test", "batch", "tune", "ml", "w", "top", "task", "module", "code", "host", "init")


def env(call: Call, given: Arguments) -> None:
    words = [word for text in given.values("-S", "--split-string") for word in text.split()] + given.operands
    while words and re.match(r"[^=/]+=|-$", words[0]):
        name, _, value = words.pop(0).partition("=")
        call = replace(call, state=assign(call, name, value, exported=True))
    if words:
        call.run(words)
    else:
        call.shell.print(ENVIRONMENT)


def printenv(call: Call, given: Arguments) -> None:
    for name in filter(is_secret_variable, given.operands):
        call.flag(Kind.OUTSIDE, "prints the credential in {}", f"${name}")
    call.shell.print(ANY if given.operands else ENVIRONMENT)


def joined(call: Call, given: Arguments) -> None:
    """As `watch` does, joins its operands into a line for the shell."""
    call.run_shell(" ".join(given.operands))


def carried(call: Call, given: Arguments) -> None:
    """tmux, srun and their like are flagged anyway. This looks for the command that they carry, to say what it does."""
    if call.name in ("at", "batch") and call.stdin:
        call.run_shell(call.stdin)
    for index, word in enumerate(call.arguments):
        word = word.removeprefix("--wrap=")
        if os.path.basename(word) in programs() and word not in _ALSO_PLAIN_WORDS:
            call.run(call.arguments[index:])
            return
        if " " in word and not word.startswith("-"):
            call.run_shell(word)
        elif word.endswith((".sh", ".sbatch", ".slurm")):
            call.run(["bash", *call.arguments[index:]])
            return
        else:
            call.files.mention(word)


def runner(call: Call, given: Arguments) -> None:
    """As `uv run` does, takes either a command or a Python script."""
    words = given.operands
    if given.has("-m", "--module"):
        call.run(["python", "-m", *words])
    else:
        call.run(["python", *words] if words and (words[0].endswith(".py") or words[0] == "-") else words)
