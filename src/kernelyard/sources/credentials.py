"""Keeps the credentials in URLs out of replies and logs."""

import re

from kernelyard.schema import Request, Source

# The second form is a password with a slash that nobody encoded.
_URL = re.compile(
    r"(?P<scheme>\w{1,16})://(?P<user>[^/\s]*@|[^/\s:\[]*:(?!\d+/)[^\s@]*@)?"
    r"(?P<place>[^\s?#'\"]*)(?:\?[^\s#'\"]*)?"
)


def without_credentials(text: str) -> str:
    """The text with each URL's user, password and query removed. An ssh login name is no secret."""

    def clean(url: re.Match[str]) -> str:
        user = url["user"] or ""
        login = user if url["scheme"] == "ssh" and ":" not in user else ""
        return f"{url['scheme']}://{login}{url['place']}"

    return _URL.sub(clean, text)


def redacted(request: Request) -> Request:
    """The request as replies show it: no inline file's text, and no URL's credentials."""
    source, baseline = (each and _redacted(each) for each in (request.source, request.baseline))
    labels = {name: without_credentials(text) for name, text in request.labels.items()}
    command = request.command and [without_credentials(word) for word in request.command]
    return request.model_copy(
        update={"source": source, "baseline": baseline, "labels": labels, "command": command}
    )


def _redacted(source: Source) -> Source:
    return source.model_copy(
        update={
            "files": source.files and dict.fromkeys(source.files, ""),
            "git": source.git and without_credentials(source.git),
            "build": source.build and without_credentials(source.build),
            "requirements": [without_credentials(line) for line in source.requirements],
            "env": {name: without_credentials(value) for name, value in source.env.items()},
        }
    )
