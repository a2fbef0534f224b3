"""The release's Python names, commands, settings and action still exist."""

import importlib
import importlib.util
import re
import subprocess
from itertools import takewhile
from operator import attrgetter
from pathlib import Path

import pytest
import yaml

from kernelyard.settings import Settings
from tests.release.support import SERVE, environment, flags, frozen, parameters

ROOT = Path(__file__).parents[2]
NAMES, COMMANDS, SETTINGS = frozen("names"), frozen("commands"), frozen("settings")


def positional(names):
    return [name.rstrip("=") for name in takewhile(lambda name: name not in ("*", "**"), names)]


def accepts_every_call(released, today):
    return (
        positional(today)[: len(positional(released))] == positional(released)
        and all(name in today or f"{name}=" in today for name in released if name != "*")
        and all(name in released for name in today if not name.startswith("*") and not name.endswith("="))
    )


@pytest.mark.parametrize("module", NAMES)
def test_names_import_and_take_the_same_arguments(module):
    imported = importlib.import_module(module)
    for name, released in NAMES[module].items():
        thing = attrgetter(name)(imported)
        if released is not None:
            today = parameters(thing)
            assert accepts_every_call(released.split(), today), f"{name} took ({released}), and takes {today}"


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_keep_their_flags(command):
    assert set(COMMANDS[command]) <= set(flags(command))


def test_the_service_checks_its_settings(tmp_path):
    """A setting that the service no longer read would be missing from the refusal."""
    env = environment(tmp_path, port=0) | dict.fromkeys(SETTINGS["checked"], "nonsense")
    result = subprocess.run(SERVE, env=env, capture_output=True, text=True, timeout=60)
    assert set(SETTINGS["checked"]) <= set(re.findall(r"KERNELYARD_\w+", result.stderr))


@pytest.mark.parametrize("variable", SETTINGS["text"])
def test_text_settings_are_read(variable, monkeypatch):
    monkeypatch.setenv(variable, "/anything")
    assert "/anything" in str(getattr(Settings(), variable.removeprefix("KERNELYARD_").lower()))


def test_the_other_variables_are_still_named():
    """These take a cluster, a compiler or Compose to act, so this only looks for the name or its field."""
    packages = [importlib.util.find_spec(name).origin for name in ("kernelyard", "kernelyard_service")]
    files = [ROOT / "compose.yaml", *(path for each in packages for path in Path(each).parent.rglob("*.py"))]
    texts = [path.read_text() for path in files]
    named = {name for text in texts for name in re.findall(r"KERNELYARD_\w+", text)}
    for text in texts:
        if re.search(r"^class \w+\(.*Settings", text, re.MULTILINE):
            named |= {f"KERNELYARD_{name.upper()}" for name in re.findall(r"^    (\w+):", text, re.MULTILINE)}
    assert set(SETTINGS["other"]) <= named


def test_the_action_keeps_its_inputs_and_outputs():
    released, today = frozen("action"), yaml.safe_load((ROOT / "action.yml").read_text())
    assert set(released["inputs"]) <= today["inputs"].keys()
    assert set(released["outputs"]) <= today["outputs"].keys()
    required = {name for name, each in today["inputs"].items() if each.get("required")}
    assert required <= set(released["required"])
