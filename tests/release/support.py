"""Reads the frozen data, and describes today's code in the same form."""

import inspect
import json
import os
import re
import runpy
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import is_typeddict
from unittest.mock import patch

import httpx
from pydantic import BaseModel

DATA = Path(__file__).with_name("data")
SERVE = [sys.executable, "-m", "kernelyard", "serve"]


def frozen(name):
    return json.loads((DATA / f"{name}.json").read_text())


def environment(directory, **settings):
    """Only these settings, with a state, a cache and leases of its own."""
    settings |= {f"{name}_dir": directory / name for name in ("state", "cache", "lease")}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KERNELYARD_")}
    return inherited | {f"KERNELYARD_{name.upper()}": str(value) for name, value in settings.items()}


def until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.05)
    return value


@contextmanager
def serving(directory, token, **settings):
    """Runs a service on loopback, and gives an HTTP client for it."""
    output = directory / "output"
    with output.open("w") as file:
        env = environment(directory, host="127.0.0.1", port=0, **settings)
        process = subprocess.Popen(SERVE, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def address():
        assert process.poll() is None, output.read_text()
        return re.search(r"http://127\.0\.0\.1:\d+", output.read_text())

    try:
        url, headers = until(address)[0], {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False) as http:
            yield http
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()


def fields(schema, definitions, path=""):
    """Maps each path in a JSON schema to the values that it may take. "<string>" is any string."""
    found = {path: set()}
    parts = [(path, part) for word in ("anyOf", "oneOf", "allOf") for part in schema.get(word, [])]
    if "$ref" in schema:
        parts.append((path, definitions[schema["$ref"].rpartition("/")[2]]))
    elif "enum" in schema or "const" in schema:
        found[path].update(schema.get("enum") or [schema["const"]])
    elif not parts:
        found[path].add(f"<{schema.get('type', 'any')}>")
    parts += [(f"{path}.{name}".lstrip("."), part) for name, part in schema.get("properties", {}).items()]
    parts += [(f"{path}[]", part) for part in schema.get("patternProperties", {}).values()]
    for word, suffix in (("items", "[]"), ("additionalProperties", "[]"), ("propertyNames", "{key}")):
        if isinstance(schema.get(word), dict):
            parts.append((path + suffix, schema[word]))
    for part_path, part in parts:
        for name, values in fields(part, definitions, part_path).items():
            found.setdefault(name, set()).update(values)
    return found


def route(openapi, name):
    """The parameters of a route such as "GET /jobs", and the fields of its body."""
    method, path = name.split()
    operation = openapi["paths"][path][method.lower()]
    body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
    return {
        "parameters": {
            f"{each['in']} {each['name']}": "required" if each.get("required") else "optional"
            for each in operation.get("parameters", [])
        },
        "fields": [path for path in fields(body, openapi["components"]["schemas"]) if path[-1:].isalnum()],
    }


def flags(command):
    """The flags in a command's help. One that takes a value ends with "="."""
    with (
        patch.object(sys, "argv", ["kernelyard", command, "--help"]),
        patch.object(sys, "excepthook", sys.excepthook),  # Typer replaces it.
        redirect_stdout(StringIO()) as text,
        suppress(SystemExit),
    ):
        runpy.run_module("kernelyard", run_name="__main__")
    rows = re.findall(r"^  (--?\w[\w-]*(?:(?:, | / )-[\w-]+)*)( \S)?", text.getvalue(), re.MULTILINE)
    return [flag + "=" * bool(value) for names, value in rows for flag in re.split(", | / ", names)]


def parameters(thing):
    """As in ["a", "b=", "*", "c=", "**"], where "=" marks optional ones. A model's fields are keywords."""
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        return ["*", *(name + "=" * (not field.is_required()) for name, field in thing.model_fields.items())]
    if is_typeddict(thing):
        return ["*", *(name + "=" * (name in thing.__optional_keys__) for name in thing.__annotations__)]
    found = []
    for each in inspect.signature(thing).parameters.values():
        if each.kind is each.VAR_POSITIONAL:
            found += ["*args", "*"]
        elif each.kind is each.VAR_KEYWORD:
            found.append("**")
        else:
            if each.kind is each.KEYWORD_ONLY and "*" not in found:
                found.append("*")
            found.append(each.name + "=" * (each.default is not each.empty))
    return found
