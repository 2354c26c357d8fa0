"""Following a command into the project's own scripts, modules, notebooks and Makefiles."""

import json

import pytest

TRAINING = """
import argparse, json, os, subprocess, tempfile, torch
from pathlib import Path
from tools import seed

def main(args):
    seed()
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"])
    os.makedirs(args.out, exist_ok=True)
    torch.save({}, "best.pt")
    torch.save({}, os.path.join(args.out, f"epoch_{args.epoch}.pt"))
    Path("metrics.json").write_text("{}")
    with open("last.tmp", "w") as file:
        json.dump({}, file)
    os.replace("last.tmp", "best.pt")
    with tempfile.NamedTemporaryFile(delete=False) as scratch:
        os.remove(scratch.name)
"""
TOOLS = """
import shutil
def seed(): pass
def wipe(): shutil.rmtree("data")
def reset(): wipe()
if __name__ == "__main__":
    wipe()
"""


def test_a_training_script_may_save_over_its_own_outputs(kinds):
    files = {"train.py": TRAINING, "tools.py": TOOLS, "best.pt": "", "metrics.json": ""}
    assert kinds("python train.py", files) == set()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from tools import reset\nreset()", {"delete"}),
        ("import tools as t\nt.wipe()", {"delete"}),
        ("from tools import wipe as tidy\ntidy()", {"delete"}),
        ("import tools\ntools.seed()", set()),
        ("open('tools.py', 'w')", {"overwrite"}),
        ("open('/etc/passwd').read()", {"outside"}),
        ("import torch\ntorch.save(1, '../best.pt')", {"outside"}),
        ("import os, sys\nos.system(input())", {"opaque"}),
        ("import os\ndef prune(old): os.remove(old)", {"delete"}),
        ("model.push_to_hub('name')", {"outside"}),
        ("def broken(:", {"opaque"}),
    ],
)
def test_a_script_is_judged_by_the_code_that_it_can_reach(kinds, code, expected):
    assert kinds("python run.py", {"run.py": code, "tools.py": TOOLS}) == expected


def test_a_package_is_followed_through_relative_imports(kinds):
    files = {"pkg/__init__.py": "", "pkg/__main__.py": "from .tools import reset\nreset()", "pkg/tools.py": TOOLS}
    assert kinds("python -m pkg", files) == {"delete"}


@pytest.mark.parametrize(
    "source",
    [
        b"import os\r\nos.remove('f')\r\n",
        b"\xef\xbb\xbfimport os\nos.remove('f')\n",
        b"# coding: latin-1\n# caf\xe9\nimport os\nos.remove('f')\n",
    ],
)
def test_a_script_is_read_however_it_was_saved(kinds, source):
    assert kinds("python run.py", {"run.py": source}) == {"delete"}


@pytest.mark.parametrize(
    ("script", "arguments", "expected"),
    [
        ('#!/bin/bash\nset -euo pipefail\ncd "$(dirname "$0")/.."\npython train.py "$@"', "--lr 1", set()),
        ('ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)\nls "$ROOT"', "", set()),
        ('echo x > "${1:-new}"', "", set()),
        ('echo x > "${1:-new}"', "kept", {"overwrite"}),
        ("#!/usr/bin/env python\nimport os\nos.remove('kept')", "", {"delete"}),
        ("#!/usr/bin/ruby\nputs 1", "", {"opaque"}),
        ("bin/go", "", {"opaque"}),
        ("\0ELF", "", {"opaque"}),
    ],
)
def test_an_executable_is_followed_with_its_arguments(kinds, script, arguments, expected):
    assert kinds(f"bin/go {arguments}", {"bin/go": script, "kept": ""}) == expected


def test_a_program_of_the_project_cannot_pass_for_a_known_one(kinds):
    assert kinds("PATH=bin:$PATH ls", {"bin/ls": "rm kept"}) == {"delete"}


@pytest.mark.parametrize(
    ("makefile", "goal", "expected"),
    [
        ("PY ?= python\nall: lint\n\t@$(PY) -m pytest\nlint:\n\t-ruff check .\nclean:\n\trm x", "", set()),
        ("all: clean\nclean:\n\t$(RM) kept", "", {"delete"}),
        (".DEFAULT_GOAL := b\na:\n\tls\nb: ; rm kept", "", {"delete"}),
        ("X := $(shell rm kept)\nall:\n\tls", "-n", {"delete"}),
        ("OUT = new\nall:\n\tls > $(OUT)", "OUT=kept", {"overwrite"}),
        ("OUT = new\r\nall:\r\n\tls \\\r\n\t-l > $(OUT)\r\n", "", set()),
        ("tidy-%:\n\trm -r $*", "tidy-data", {"delete"}),
        ("all:\n\t$(MAKE) inner\ninner:\n\tgit push", "", {"git", "outside"}),
        ("ifdef A\nRUN = rm\nelse\nRUN = ls\nendif\nall:\n\t$(RUN) kept", "", {"delete"}),
        ("include more.mk", "more", {"delete"}),
        ("define tidy\nrm kept\nendef\nall:\n\t$(tidy)", "", {"delete"}),
        ("all:\n\tfor f in kept; do echo > $$f; done", "", {"overwrite"}),
        ("all:\n\t$(call mystery,1)", "", {"opaque"}),
    ],
)
def test_make_is_judged_by_the_recipes_that_it_would_run(kinds, makefile, goal, expected):
    assert kinds(f"make {goal}", {"Makefile": makefile, "more.mk": "more:\n\trm kept", "kept": ""}) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("%matplotlib inline\nprint(1)", set()), ("!rm -r data", {"delete"}), ("%pip install x", {"outside"})],
)
def test_a_notebook_that_is_run_is_read(kinds, cell, expected):
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": cell.splitlines(keepends=True)}]})
    assert kinds("papermill in.ipynb out.ipynb", {"in.ipynb": notebook}) == expected


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("import subprocess\nline = ['git']\nline.extend(['reset'])\nline.append('-q')\nsubprocess.run(line)", {"git"}),
        ("import subprocess\nline = ['git']\nline.append('status')\nsubprocess.run(line)", set()),
        ("import os\nsteps = ['ls', 'rm kept.log']\nfor step in steps:\n    os.system(step)", {"delete"}),
        ("import os\n[os.system(step) for step in ('ls', 'pwd')]", set()),
        ("import psutil\n[each.kill() for each in psutil.process_iter()]", {"outside"}),
        ("import fileinput\nfileinput.input('model.py', inplace=True)", {"overwrite"}),
        ("import fileinput\nfileinput.input('model.py')", set()),
        ("import logging\nlogging.basicConfig(filename='kept.log', filemode='w')", set()),
        ("import logging\nlogging.basicConfig(filename='../run.log', filemode='w')", {"outside"}),
        ("import torch\ntorch.save({}, 'runs/{}/epoch_{:03d}.pt'.format(name, epoch))", set()),
        ("import torch\ntorch.save({}, '../runs/epoch_%d.pt' % epoch)", {"outside"}),
        ("from pathlib import Path\n(Path(__file__).resolve().parents[0] / 'kept.log').read_text()", set()),
        ("from pathlib import Path\n(Path(__file__).resolve().parents[1] / 'kept.log').read_text()", {"outside"}),
    ],
)
def test_a_script_is_followed_through_its_lists_and_paths(kinds, code, wanted):
    assert kinds("python train.py", {"train.py": code, "model.py": "", "kept.log": ""}) == wanted


@pytest.mark.parametrize("save", ["image.save('{}')", "frame.write_csv('{}')", "torch.onnx.export(net, x, '{}')"])
def test_inline_code_that_saves_by_any_library_may_only_make_new_files(kinds, save):
    assert kinds(f'python -c "{save.format("kept.out")}"', {"kept.out": ""}) == {"overwrite"}
    assert kinds(f'python -c "{save.format("new.out")}"') == set()
