"""The bearer token: the operator's own, or one that is made once and kept."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from kernelyard.errors import Refused
from kernelyard.settings import Settings


def load_token(settings: Settings) -> str:
    path = settings.token_file
    try:
        if settings.token is None and not path.exists():
            _create(path)
        token = (settings.token or settings.kept_token()).strip()
    except OSError as error:
        raise Refused(f"cannot keep the token in {path}: {error.strerror}") from None
    if not (token and token.isascii() and token.isprintable()):
        raise Refused(f"the token in {'KERNELYARD_TOKEN' if settings.token else path} must be ASCII text")
    return token


def _create(path: Path) -> None:
    """The file appears whole, with mode 0600, and the first of two racing writers wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secrets.token_hex(24), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
