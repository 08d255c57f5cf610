"""The few calls to GitHub's REST API that keep one comment on a pull request."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import msgspec

from kernelgate.errors import CannotJudge

_PAGE_ITEMS, _MOST_PAGES = 100, 100
_TIMEOUT_S = 30
_HINTS = dict.fromkeys([401, 403], " The job needs the permission `pull-requests: write`.")

_Item = TypeVar("_Item")


class _User(msgspec.Struct):
    type: str


class _Comment(msgspec.Struct):
    id: int
    user: _User | None
    body: str = ""


class _Head(msgspec.Struct):
    sha: str


class _Pull(msgspec.Struct):
    number: int
    head: _Head


@dataclass(frozen=True)
class Repository:
    url: str  # in the API
    token: str = field(repr=False)

    def open_pulls_at(self, owner: str, branch: str, commit_id: str) -> list[int]:
        """By branch, since for a fork's commit GitHub names no pull request in the event."""
        pulls = self._each(_Pull, "pulls", state="open", head=f"{owner}:{branch}")
        return [pull.number for pull in pulls if pull.head.sha == commit_id]

    def keep_comment(self, pull: int, mark: str, body: str) -> None:
        """Edits the comment that begins with `mark`. A person's copy of it does not count."""
        for comment in self._each(_Comment, f"issues/{pull}/comments"):
            if comment.user and comment.user.type == "Bot" and comment.body.startswith(mark):
                self._call("PATCH", f"issues/comments/{comment.id}", dict, {"body": body})
                return
        self._call("POST", f"issues/{pull}/comments", dict, {"body": body})

    def _each(self, kind: type[_Item], path: str, **query: str) -> Iterator[_Item]:
        for page in range(1, _MOST_PAGES + 1):
            paging = urlencode(query | {"per_page": _PAGE_ITEMS, "page": page})
            items = self._call("GET", f"{path}?{paging}", list[kind])  # type: ignore[valid-type]
            yield from items
            if len(items) < _PAGE_ITEMS:
                return
        raise CannotJudge(f"{path} has over {_PAGE_ITEMS * _MOST_PAGES:,} entries")

    def _call(self, method: str, path: str, kind: Any, content: object = None) -> Any:
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        data = None if content is None else msgspec.json.encode(content)
        request = Request(f"{self.url}/{path}", data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                return msgspec.json.decode(response.read(), type=kind)
        except HTTPError as error:
            answer = error.read(500).decode(errors="replace")
            raise CannotJudge(
                f"GitHub answered {method} {path} with {error.code}: {answer}"
                + _HINTS.get(error.code, "")
            ) from error
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            raise CannotJudge(f"{method} {request.full_url} failed: {error}") from error
