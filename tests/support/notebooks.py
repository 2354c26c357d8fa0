"""Builds notebooks as Jupyter saves them."""

import json

OUTPUT = {"name": "stdout", "output_type": "stream", "text": ["loss: 0.25 \u2713\n"]}


def notebook(*cells, indent=1, ensure_ascii=False, as_lines=True):
    """A string is a code cell; a dictionary is taken as it is."""
    content = {
        "cells": [cell if isinstance(cell, dict) else code_cell(cell, as_lines) for cell in cells],
        "metadata": {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return (json.dumps(content, indent=indent, ensure_ascii=ensure_ascii) + "\n").encode()


def code_cell(code, as_lines=True):
    source = code.splitlines(keepends=True) if as_lines else code
    return {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": [OUTPUT], "source": source}


def markdown(text):
    return {"cell_type": "markdown", "metadata": {}, "source": [text]}
