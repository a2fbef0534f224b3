"""Runs real jobs on a Node, without a service."""

import tempfile
import textwrap
import threading
from pathlib import Path

import pytest

from kernelyard.schema import Job, Request

DEVICES = ["cpu", pytest.param("auto", marks=pytest.mark.gpu, id="gpu")]

IMPORTS = "import itertools, torch\nfrom torch import nn\nfrom kernelyard import Suite, assert_close\n"
HEADER = """\
import ctypes, os, subprocess, sys, time
import torch
from kernelyard import Skip, Suite

suite = Suite("double", params={params})

@suite.inputs
def inputs(n, device):
    return (torch.randn(n, device=device),)

@suite.reference
def reference(x):
    return x * 2
"""


def source(params=None, prelude="", **bodies):
    """A suite that doubles x. Each keyword is an implementation: the code to run before it returns x + x."""
    text = HEADER.format(params=params or {"n": [64]}) + textwrap.dedent(prelude)
    for name, body in bodies.items():
        code = textwrap.indent(textwrap.dedent(body), "    ")
        text += f"\n@suite.impl({name!r})\ndef _(x):\n{code}\n    return x + x\n"
    return {"files": {"suite.py": text}}


def run(node, kind="bench", *, cancel=None, on_update=lambda job: None, **fields):
    """The ended job, and its log."""
    defaults = {"device": "cpu"} | ({"suite": "suite.py"} if "source" in fields else {})
    job = Job(kind=kind, request=Request(**defaults | fields))
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log")
        cancel = cancel or threading.Event()
        job = node.run(job, log=log, uploads=Path(directory), cancel=cancel, on_update=on_update)
        text = log.read_text(errors="replace")
    print(text[-5000:], job.error, *(f"{row.impl}: {row.status} {row.detail}" for row in job.rows), sep="\n")
    return job, text


def job_of(node, device, text, kind="test", **fields):
    files = {"suite.py": IMPORTS + textwrap.dedent(text)}
    return run(node, kind, source={"files": files}, device=device, **fields)[0]


def by_impl(job):
    return {row.impl: row for row in job.rows}
