"""One comment on a pull request, which later runs update, through GitHub's REST API."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

MAX_COMMENT_BYTES = 65_000
"""GitHub takes 65,536 characters. The rest is room for the mark by which the comment is found again."""
HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
PERMISSION = "The workflow needs `permissions: pull-requests: write`, which a fork's pull request never gets."


class CannotComment(Exception):
    pass


@dataclass(frozen=True)
class Comment:
    api: str
    repository: str
    pull_request: int
    key: str
    """Tells it from the comments of other gates."""
    run: int
    """A run that ends late leaves a newer run's comment alone."""

    def post(self, text: str, token: str) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise CannotComment("the input `github-token` is empty, or is not a token.")
        headers = HEADERS | {"Authorization": f"Bearer {token}"}
        try:
            with httpx.Client(base_url=self.api, headers=headers, timeout=30) as github:
                self._post(github, text)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            advice = PERMISSION if status in (403, 404) else ""
            raise CannotComment(f"GitHub answered {status} {error.response.text:.200}. {advice}") from None
        except (httpx.HTTPError, ValueError) as error:
            raise CannotComment(f"GitHub gave no usable answer: {error}") from None

    def _post(self, github: httpx.Client, text: str) -> None:
        mark = f"<!-- kernelyard {hashlib.sha256(self.key.encode()).hexdigest()[:16]} run "
        issues, content = f"repos/{self.repository}/issues", {"body": f"{mark}{self.run} -->\n{text}"}
        comments = f"{issues}/{self.pull_request}/comments"
        for comment in _listed(github, comments):
            found = re.match(rf"{mark}(\d{{1,20}}) -->", comment.get("body") or "")
            if found and _is_ours(github, comment.get("user") or {}):
                if int(found[1]) <= self.run:
                    github.patch(f"{issues}/comments/{comment['id']}", json=content).raise_for_status()
                return
        github.post(comments, json=content).raise_for_status()


def _listed(github: httpx.Client, path: str) -> Iterator[dict[str, Any]]:
    url: str | None = f"{path}?per_page=100"
    while url:
        page = github.get(url).raise_for_status()
        yield from page.json()
        url = page.links.get("next", {}).get("url")


def _is_ours(github: httpx.Client, author: dict[str, Any]) -> bool:
    """Anyone can paste the mark. A workflow's own token has no user, and comments as a bot."""
    user = github.get("user")
    return bool(author.get("id") == user.json()["id"] if user.is_success else author.get("type") == "Bot")
