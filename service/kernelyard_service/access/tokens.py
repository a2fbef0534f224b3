"""Named tokens. The store has only their digests, and is asked each time, so that revoking acts at once."""

import hashlib
import re
import secrets
import time
import unicodedata
from dataclasses import dataclass, field
from typing import Literal

import sqlalchemy as sa

from kernelyard.errors import Refused
from kernelyard_service.storage.database import Database, tokens

Role = Literal["view", "submit"]

PREFIX = "kyt_"
"""Lets a scanner, ours included, tell that the text is a secret."""
_NAME = re.compile(r"\w[\w.@+ -]{0,63}")


@dataclass(frozen=True)
class Holder:
    """Whoever has a token."""

    name: str
    role: Role
    digest: str = field(default="", repr=False)
    created: int = 0


OWNER = Holder("owner", "submit")
"""Has the service's own token, which is not in the store."""


@dataclass(frozen=True)
class Tokens:
    _database: Database

    def create(self, name: str, role: Role) -> str:
        if not _NAME.fullmatch(name := _tidy(name)):
            rule = "1 to 64 letters, digits, spaces and _ . @ + -, starting with a letter or a digit"
            raise Refused(f"{name!r:.80} cannot name a token: use {rule}")
        if name.casefold() == OWNER.name:
            raise Refused(f"{name!r} is the name of the service's own token: choose another")
        token = PREFIX + secrets.token_hex(24)
        row = {"name": name, "role": role, "digest": _digest(token), "created": int(time.time())}
        with self._database.write() as connection:
            if self.named(name):
                raise Refused(f"there is already a token named {name!r}: revoke it, or choose another name")
            connection.execute(tokens.insert(), row)
        return token

    def revoke(self, name: str) -> None:
        if (name := _tidy(name)) == OWNER.name:
            advice = "change KERNELYARD_TOKEN, or delete the file `token` in the state directory, and restart"
            raise Refused(f"the service's own token cannot be revoked: {advice}")
        with self._database.write() as connection:
            if not connection.execute(tokens.delete().where(tokens.c.name == name)).rowcount:
                raise Refused(f"there is no token named {name!r:.80}; `kernelyard token list` shows them")

    def holders(self, *where: sa.ColumnElement[bool]) -> list[Holder]:
        with self._database.read() as connection:
            rows = connection.execute(tokens.select().where(*where).order_by(tokens.c.name))
            return [Holder(**row) for row in rows.mappings()]

    def holder_of(self, token: str) -> Holder | None:
        return next(iter(self.holders(tokens.c.digest == _digest(token))), None)

    def named(self, name: str) -> Holder | None:
        return next(iter(self.holders(tokens.c.name == name)), None)


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).encode(errors="replace").decode()


def _digest(token: str) -> str:
    """A token has 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
