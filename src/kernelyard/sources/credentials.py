"""Tells secrets from ordinary text, and keeps them out of replies and logs."""

import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import unquote

from kernelyard.schema import Request, Source

HIDDEN = "***"

# An @ in the query is no login. The second form of login has a password with a slash that nobody encoded;
# its length is bounded, or text with many URLs would take quadratic time.
_URL = re.compile(
    r"(?P<scheme>\w{1,16})://"
    r"(?P<user>(?![\w.-]+(?::\d+)?\?[\w.%-]+=)(?:[^/\s]*@|[^/\s:\[]*:(?!\d+/)[^\s@]{0,512}+@))?"
    r"(?P<place>[^\s?#'\"]*)(?:\?(?P<query>[^\s#'\"]*))?(?:#(?P<fragment>[^\s'\"]*))?"
)
# Long words count at the end of another, as in PGPASSWORD. Short ones must stand alone: PATH is no PAT.
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASS(WORDS?|WD|PHRASE|CODE)|CREDENTIALS?|WEBHOOK|AUTHORIZATION"
    r"|(API|ACCESS|AUTH|APP|DEPLOY|ENCRYPTION|LICEN[CS]E|MASTER|PRIVATE|SECRET|SIGNING|SSH)_?KEYS?"
    r"|(API|ACCESS|AUTH)_?TOKENS|(ADMIN|BIND|DB|MAIL|ROOT|SMTP|SQL|SSH|USER)(PASS|PWD?))\d*(_|$)"
    r"|(^|_)(KEY|PAT|AUTH|CREDS|COOKIE|JWT|BEARER)\d*(_|$)|_(PWD|PW|PASS|DSN)\d*(_|$)(?!ENV$)|^PASS$",
    re.IGNORECASE,
)
# Models have tokens and keys too, and compilers have passes. Nor is a fact about a secret one.
_ORDINARY_WORDS = re.compile(
    r"(?<![A-Z])((BOS|EOS|PAD|UNK|SEP|PER|MAX|MIN|NUM)_TOKEN|(SORT|NUM)_KEY"
    r"|(LLVM|MLIR|DUMP|FORWARD|BACKWARD|FWD|BWD|SINGLE|ONE|TWO|MULTI)_PASS)(?![A-Z])|CACHE_?KEY|AUTH_USER(NAME)?$"
    r"|^.*_(TYPE|METHOD|MODE|REGION|DIM|LEN|LENGTH|SIZE|COUNT|BUDGET|HEADS)$",
    re.IGNORECASE,
)
_SIGNATURE = re.compile(r"(^|[_-])(sig|signature|pwd)$", re.IGNORECASE)
_TOKEN = re.compile(
    r"(?<![\w-])(?:"
    r"(?:gh[opsur]_|github_pat_|gl[a-z]{2,4}-|hf_|npm_|pypi-|kyt_|nvapi-|xox[a-z]-|sk-|[rs]k_live_|AIza)"
    r"(?=[\w-]{0,40}[A-Za-z0-9]{16})[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"  # A JSON web token.
    r"|hooks\.slack\.com/services/[\w/]+"
    r")|-----BEGIN [A-Z ]*PRIVATE KEY[^\x00]*"
)
_HEADER = re.compile(
    r"(?:\bbearer|authorization[:=] *(?:basic|token)|(?:api-key|(?:auth|private)-token):) +([\w.~+/=-]{8,})",
    re.IGNORECASE,
)
# As in a connection string, a list of options or a JSON object.
_SETTING = re.compile(
    r"""(?:password|passwd|\bpwd|secret|(?:\b|auth_?|api_?|access_)token|(?:api|account|access)[_-]?key"""
    r"""|"auth)(?:=|" *: *)["']?(?!\$)([^\s;&"',]{6,})""",
    re.IGNORECASE,
)
# Stricter than a variable's name: `--token-file` takes a path, and `--key` a column.
_SECRET_FLAG = re.compile(r"--[\w-]*(token|secret|pass(word|wd|phrase)|[a-z][_-]?key)", re.IGNORECASE)
_USER_FLAG = re.compile(r"-u|--user|--proxy-user")
# In a shell's line. The word may start with a quoted part that has spaces, unless that has flags of its own.
# An operator may end it.
_FLAG_IN_TEXT = re.compile(
    rf"(?<![\w-])(?P<flag>{_USER_FLAG.pattern}|{_SECRET_FLAG.pattern})(?:=|(?:\s|\\\n)++|(?<=-u))(?!--|-\w\b)"
    r"""(?P<value>(?:[\w.@-]+:)?(?:\\?"(?:(?! -)[^"])*"|'(?:(?! -)[^'])*')?\S*(?<![;&|)`]))""",
    re.IGNORECASE,
)
_QUOTES = r"""(?:\\*["'])*+"""
_FLAG_VALUE = re.compile(rf"""{_QUOTES}(?!--|\$)(.{{5,}}[^\\"']){_QUOTES}""", re.DOTALL)
_USER_VALUE = re.compile(rf"""{_QUOTES}[\w.@-]+{_QUOTES}:{_QUOTES}(?!\$|\d+$)(.{{5,}}[^\\"']){_QUOTES}""")
# As a proxy or a database may be given, with no scheme. An image's NAME:TAG@sha256 is none.
_LOGIN = re.compile(r"(?!mailto:)[\w.-]+:(?!/)(\S+)@(?!sha256:)[\w.-]+\S*")
# Bitbucket's and Azure's clone URLs start with the account's name, which is all over a project's output.
_ACCOUNT = re.compile(r"[A-Za-z._-]{1,15}")
_SWITCHES = {"", "0", "1", "true", "false", "on", "off", "yes", "no"}
# WANDBKEY holds a key and HOTKEY does not, which only their values show.
_OPAQUE = re.compile(r"(?=\D*\d)(?!/)[\w+/=-]{20,}")
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=(?:.*\d){2})(?=.*[A-Za-z0-9]{24})(?!/)[\w+/-]{32,256}={0,2}")


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_ORDINARY_WORDS.sub("", name.replace("-", "_"))))


def secrets_of(name: str, value: str) -> set[str]:
    """The secret parts of a variable, judged by its name and by its value."""
    if value.strip().lower() in _SWITCHES:
        return set()
    if login := _LOGIN.fullmatch(value.strip()):
        return {login[0], login[1]}
    is_key = _ORDINARY_WORDS.sub("", name).upper().endswith("KEY") and _OPAQUE.fullmatch(value.strip())
    whole = has_secret_name(name) or is_key or (len(value) <= 258 and _RANDOM.fullmatch(value))
    return secrets_in(value) | ({value.strip()} if whole else set())


def secrets_in(text: str) -> set[str]:
    """URLs' credentials, tokens of well-known forms, and the likes of `password=...`."""
    found = {secret for url in _URL.finditer(text) for secret in _credentials(url)}
    for flag, value in (given.group("flag", "value") for given in _FLAG_IN_TEXT.finditer(text)):
        # Only a shell ends the key of `KEY&&make` at the operator, and takes quotes out of a word.
        readings = (value, re.split(r"[;&|<>)]", value)[0], re.sub(r"""\\(.)|["']""", r"\1", value))
        found.update(_given_to(flag, reading) or "" for reading in readings)
    return found.union(*(pattern.findall(text) for pattern in (_TOKEN, _HEADER, _SETTING))) - {""}


def without_credentials(text: str) -> str:
    """The text with each URL's user, password and query removed. An ssh login name is no secret."""
    return _URL.sub(lambda url: _rebuilt(url, query=""), text)


def public_label(text: str) -> str:
    """A label's URL is a link for people, so its query stays, less the parameters that are credentials."""
    return _URL.sub(lambda url: _rebuilt(url, _public_pairs(url["query"])), text)


def with_public_labels(request: Request) -> Request:
    labels = {public_label(name): public_label(text) for name, text in request.labels.items()}
    return request.model_copy(update={"labels": labels})


def redacted(request: Request) -> Request:
    """The request as replies show it: no inline file's text, no URL's credentials, no secret variable."""
    source, baseline = (each and _redacted(each) for each in (request.source, request.baseline))
    command, pytest = (words and _shown_words(words) for words in (request.command, request.pytest))
    shown = {"source": source, "baseline": baseline, "command": command, "pytest": pytest}
    return with_public_labels(request).model_copy(update=shown)


def secrets_sent(request: Request) -> set[str]:
    """Those that `redacted` hides, which the job may print."""
    texts = [*(request.command or ()), *(request.pytest or ())]
    found = set(filter(None, _flags_secrets(texts)))
    for source in filter(None, (request.source, request.baseline)):
        texts += [source.git or "", source.build or "", *source.requirements]
        found = found.union(*(secrets_of(name, value) for name, value in source.env.items()))
    return found.union(*map(secrets_in, texts))


def _redacted(source: Source) -> Source:
    return source.model_copy(
        update={
            "files": source.files and dict.fromkeys(source.files, ""),
            "git": source.git and without_credentials(source.git),
            "build": source.build and _shown(source.build),
            "requirements": [without_credentials(line) for line in source.requirements],
            "env": {
                name: HIDDEN if value.strip() in secrets_of(name, value) else _shown(value)
                for name, value in source.env.items()
            },
        }
    )


def _given_to(flag: str, value: str) -> str | None:
    """The secret in `--api-key KEY` or `-u USER:PASSWORD`."""
    if _USER_FLAG.fullmatch(flag):
        given = _USER_VALUE.fullmatch(value)
    elif _SECRET_FLAG.fullmatch(flag) and has_secret_name(flag):
        given = _FLAG_VALUE.fullmatch(value)
    else:
        return None
    return given[1] if given else None


def _flags_secrets(words: list[str]) -> list[str | None]:
    """For each word. Its flag is the word before it, or its own part before an `=`."""
    pairs = pairwise(["", *words])
    return [_given_to(before, word) or _given_to(*word.partition("=")[::2]) for before, word in pairs]


def _without(secret: str | None, text: str) -> str:
    return HIDDEN.join(text.rsplit(secret, 1)) if secret else text


def _shown_words(words: list[str]) -> list[str]:
    return list(map(_shown, map(_without, _flags_secrets(words), words)))


def _shown(text: str) -> str:
    text = _TOKEN.sub(HIDDEN, without_credentials(text))
    for pattern in (_HEADER, _SETTING):
        text = pattern.sub(lambda found: found[0].removesuffix(found[1]) + HIDDEN, text)
    # Last, or `--token Bearer X` would lose the word by which X is found.
    return _FLAG_IN_TEXT.sub(lambda given: _without(_given_to(*given.group("flag", "value")), given[0]), text)


def _login_is_public(url: re.Match[str]) -> bool:
    return not url["user"] or (url["scheme"] == "ssh" and ":" not in url["user"])


def _rebuilt(url: re.Match[str], query: str) -> str:
    login = url["user"] or "" if _login_is_public(url) else ""
    fragment = _public_pairs(url["fragment"])
    return f"{url['scheme']}://{login}{url['place']}{query and '?'}{query}{fragment and '#'}{fragment}"


def _public_pairs(query: str | None) -> str:
    return "&".join(pair for pair in (query or "").split("&") if not _is_credential(pair))


def _is_credential(pair: str) -> bool:
    """A bare `key` is more often a ticket's or a sort's than an API's, so its value decides."""
    name, _, value = unquote(pair).partition("=")
    named = name.lower() != "key" and (has_secret_name(name) or _SIGNATURE.search(name))
    return bool(value and (named or _TOKEN.search(value) or re.search(r"://[^/\s]*:[^/\s]*@", value)))


def _credentials(url: re.Match[str]) -> Iterator[str]:
    if not _login_is_public(url):
        user, _, password = url["user"].removesuffix("@").partition(":")
        if not password and _ACCOUNT.fullmatch(user):
            user = ""
        yield from (
            user if password in ("", "x-oauth-basic") else password,
            f"{user}:{password}" * bool(password),
        )
    yield from (pair.partition("=")[2] for pair in (url["query"] or "").split("&") if _is_credential(pair))
