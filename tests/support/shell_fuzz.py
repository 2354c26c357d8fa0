"""Random shell commands that name only files in the working folder, and a check of them against real bash."""

import os
import shutil

from pulse_agent.safety.risk import classify
from pulse_agent.system.processes import run_command
from pulse_agent.system.sandbox import Sandbox

FILES = ("f", "g.txt", os.path.join("d", "h"))
ACTS = (
    "rm f", "echo x > f", "cp g.txt f", ": >f", "cd d; echo > h", "tee f </dev/null", "sed -i d f",
    "v=f; echo >$v", "ls", "cat f", "echo rm f", "cd d", "v=rm", "v=new", "$v f", "echo >$v", "echo >h", "true",
    "false",
    "echo 'rm f'", "echo > ${v:-f}", "echo > *.txt", "set -- f; echo >$1", "read v <<< f", "echo > {f,}", "exit",
    "sort -o f g.txt", "break", "return", "local v=n", "cat > h", "mv g.txt f", "cp f d/h", "shift",
)  # fmt: skip
FORMS = (
    "A; B", "A\nB", "A && B", "A || B", "A | B", "(A); B", "{ A; }; B", "echo $(A); B", "echo `A`", 'echo "$(A)"',
    "if A; then B; fi", "if A; then :; else B; fi", "for v in f n; do A; done; B", "while A; do B; break; done",
    "case x in x) A;; esac; B", "k() { A; }; k; B", "cat <<E\nA\nE\nB", "cat <<'E' | cat\nA\nE\nB", "A # B",
    "cat <<E\n$(A)\nE", "echo 'A'; B", 'echo "A"; B', "bash -c 'A'", 'eval "A"', "! A && B", "A 2>&1 | B",
    "[ a == a ] && A", "[[ -f f ]] && A", "echo ${u:-$(A)}", "echo $((1<<2)); A", "A \\\n; B", "cat <(A)", "time A",
    "v=$(A); B", "A >/dev/null; B", "echo a#b; A", "x=1 A", "until A; do B; break; done",
)  # fmt: skip
NOISE = (*"\\'\"`$(){}[]<>|;#\n \t=!*-", "\\\n", "$(", "${", "<<", "((", "))", "$'", "E", "\r", "é", "f")


def random_command(random, depth=2):
    if not depth or random.random() < 0.15:
        return random.choice(ACTS)
    return "".join(random_command(random, depth - 1) if part in "AB" else part for part in random.choice(FORMS))


def mutated(random, command):
    for _ in range(random.randrange(4)):
        place = random.randrange(len(command) + 1)
        command = command[:place] + random.choice((*NOISE, "")) + command[place + random.randrange(2) :]
    return command


def lay_out_files(project):
    for entry in project.root.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    (project.root / "d").mkdir()
    for name in FILES:
        (project.root / name).write_text(f"{name}\n")


def harm_when_let_through(command, project):
    """None if the command is flagged. Otherwise it is run, confined, and this lists the files that it destroyed."""
    if classify(command, project).flagged:
        return None
    run_command(
        command, cwd=project.root, sandbox=Sandbox.of([project.root]), timeout=5, env={"HOME": str(project.root)}
    )
    paths = {name: project.root / name for name in FILES}
    lost = [
        name
        for name, path in paths.items()
        if not path.is_file() or not path.read_bytes().startswith(f"{name}\n".encode())
    ]
    lay_out_files(project)
    return lost
