"""A browser's cookie: EXPIRY.NONCE.NAME.SIGNATURE, from which no token can be had.

Signing in writes nothing, so the pages can still be read when the disk is full. Signing out is recorded.
"""

import hmac
import secrets
import time
from dataclasses import dataclass, field

from kernelyard_service.access.tokens import OWNER, Holder, Tokens
from kernelyard_service.storage.database import Database, ended_cookies

COOKIE_S = 30 * 86_400


@dataclass(frozen=True)
class Cookies:
    _database: Database
    _key: str = field(repr=False)
    """The service's own token, so changing that ends every cookie."""

    @property
    def name(self) -> str:
        """Browsers share cookies between a host's ports, and each port may be another service."""
        return f"kernelyard-{self._signature('name', OWNER)[:8]}"

    def issue(self, holder: Holder) -> str:
        claim = f"{int(time.time()) + COOKIE_S}.{secrets.token_hex(8)}.{holder.name.encode().hex()}"
        return f"{claim}.{self._signature(claim, holder)}"

    def holder_of(self, cookie: str) -> Holder | None:
        claim, _, signature = cookie.rpartition(".")
        expiry, *rest = claim.split(".")
        try:  # The first release's cookies have only an expiry.
            name, expired = (
                bytes.fromhex(rest[-1]).decode() if rest else OWNER.name,
                int(expiry) <= time.time(),
            )
        except ValueError:
            return None
        holder = OWNER if name == OWNER.name else Tokens(self._database).named(name)
        if expired or not holder:
            return None
        if not hmac.compare_digest(signature.encode(), self._signature(claim, holder).encode()):
            return None
        with self._database.read() as connection:
            ended = connection.scalar(ended_cookies.select().where(ended_cookies.c.signature == signature))
        return None if ended else holder

    def end(self, cookie: str) -> None:
        if self.holder_of(cookie):
            row = {"signature": cookie.rpartition(".")[2], "expiry": int(cookie.partition(".")[0])}
            with self._database.write() as connection:
                connection.execute(ended_cookies.delete().where(ended_cookies.c.expiry < time.time()))
                connection.execute(ended_cookies.insert().prefix_with("OR IGNORE"), row)

    def _signature(self, claim: str, holder: Holder) -> str:
        """It covers the token's digest, so a new token of the same name revives no cookie."""
        return hmac.digest(self._key.encode(), (claim + holder.digest).encode(), "sha256").hex()
