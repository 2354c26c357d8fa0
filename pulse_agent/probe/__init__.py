"""Runs inside the training process: standard library only, Python 3.9 and later.

These modules are also joined into one file (see runs/bundle.py). So they import one another only with
`from pulse_agent.probe.NAME import ...` at the top, and no two of them define the same top-level name.
"""
