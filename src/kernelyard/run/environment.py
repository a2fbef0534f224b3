"""Which of this machine's environment variables a job gets."""

import os
import re

from kernelyard.run.masking import Mask
from kernelyard.schema import Request
from kernelyard.settings import Settings
from kernelyard.sources.credentials import secrets_of, secrets_sent

# How installers reach a private index, a proxy or a repository.
_FOR_BUILDS = re.compile(
    r"(PIP|UV)_(?!PUBLISH)\w+|(HTTPS?|ALL)_PROXY|SSH_AUTH_SOCK|GIT_CONFIG_\w+", re.IGNORECASE
)
# One setting in several variables: git refuses to start if only some of them are there.
_GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|(KEY|VALUE)_\d+)")
MIN_DISTINCT = 16
"""A secret of this length is in another variable only because it was copied there."""


def ordinary_variables(settings: Settings) -> dict[str, str]:
    """What the process runner's workers inherit."""
    secret = _secrets(settings)
    return {name: value for name, value in os.environ.items() if name not in secret}


def passed_variables(settings: Settings) -> dict[str, str]:
    """What the operator gives every job, under either runner."""
    names = set(settings.pass_env) - set(settings.withhold_env)
    return {name: value for name, value in os.environ.items() if name in names}


def build_variables(settings: Settings) -> dict[str, str]:
    """The secrets that a project's build gets. A container runs strangers' code, so it gets none unasked."""
    names = _secrets(settings).keys() - settings.withhold_env if settings.runner == "process" else ()
    return {name: os.environ[name] for name in names if _FOR_BUILDS.fullmatch(name)}


def mask_for(request: Request, settings: Settings) -> Mask:
    """Withheld secrets are masked too, as a job may find one in a file; but not those that are mere words."""
    given, masked = passed_variables(settings) | build_variables(settings), secrets_sent(request)
    for name, secrets in _secrets(settings).items():
        masked |= {secret for secret in secrets if name in given or _is_no_word(secret)}
    return Mask.of(masked)


def _is_no_word(text: str) -> bool:
    return len(text) >= MIN_DISTINCT or not (text.isalpha() or text.isdecimal())


def _secrets(settings: Settings) -> dict[str, set[str]]:
    """The variables that are not ordinary, each with its secret parts."""
    variables = dict(os.environ)
    found = {
        name: secrets_of("" if _GIT_SETTING.fullmatch(name) else name, text)
        for name, text in variables.items()
    }
    for name in variables.keys() & settings.withhold_env:
        found[name].add(variables[name].strip())
    found = {name: secrets for name, secrets in found.items() if secrets}
    # A path, such as that of a key's file, is no secret in itself, and PATH may well begin with it.
    found = {name: {text for text in secrets if not _is_path(text)} for name, secrets in found.items()}
    distinct = {text for secrets in found.values() for text in secrets if len(text) >= MIN_DISTINCT}
    copies = [name for name, value in variables.items() if any(text in value for text in distinct)]
    git = [name for name in variables if _GIT_SETTING.fullmatch(name)]
    return {name: set[str]() for name in (*copies, *git * any(name in found for name in git))} | found


def _is_path(text: str) -> bool:
    return text.startswith("/") and os.access(text.partition(os.pathsep)[0], os.F_OK)
