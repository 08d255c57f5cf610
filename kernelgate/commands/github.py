"""The few calls to GitHub's REST API that keep one comment on a pull request."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import msgspec

from kernelgate.console import print_line
from kernelgate.errors import CannotJudge

_PAGE_ITEMS, _MOST_PAGES = 100, 100
_TIMEOUT_S = 30
_MOST_TRIES = 6
_AFTER_A_FAULT_S, _AFTER_A_LIMIT_S = 1, 60  # doubled at each try
_MOST_WAIT_S = 3900  # a rate limit lasts up to an hour
_HINTS = dict.fromkeys([401, 403], " The job needs the permission `pull-requests: write`.")

_Item = TypeVar("_Item")


class Refused(CannotJudge):
    """GitHub would give the same answer again."""


class _Passing(CannotJudge):
    def __init__(self, message: str, wait_s: float, is_exact: bool = False) -> None:
        super().__init__(message)
        self.wait_s, self.is_exact = wait_s, is_exact


class _User(msgspec.Struct):
    id: int | None = None
    type: str = ""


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
    api: str
    name: str  # with its owner's
    token: str = field(repr=False)

    def open_pulls_at(self, owner: str, branch: str, commit_id: str) -> list[int]:
        """Search by branch, since for a fork's commit the event names no pull request."""
        query = {"state": "open", "head": f"{owner}:{branch}"}
        pulls = _persistently(lambda: list(self._each(_Pull, "pulls", **query)))
        return [pull.number for pull in pulls if pull.head.sha == commit_id]

    def keep_comment(self, pull: int, mark: str, body: str) -> None:
        """Edits our comments that begin with `mark`. Another person's copy does not count."""
        # As a whole, since a comment may have been posted though the answer was an error.
        _persistently(lambda: self._write_comment(pull, mark, body))

    def _write_comment(self, pull: int, mark: str, body: str) -> None:
        issues, content = f"repos/{self.name}/issues", {"body": body}
        comments = self._each(_Comment, f"issues/{pull}/comments")
        authors = {one.id: one.user for one in comments if one.user and one.body.startswith(mark)}
        account = self._account() if any(one.type != "Bot" for one in authors.values()) else None
        ours = [
            number
            for number, user in authors.items()
            if user.type == "Bot" or (account and user.id == account)
        ]
        for number in ours:
            self._call("PATCH", f"{issues}/comments/{number}", dict, content)
        if not ours:
            self._call("POST", f"{issues}/{pull}/comments", dict, content)

    def _account(self) -> int | None:
        """Whose token it is. A job's or an app's may not ask, and comments as a bot."""
        try:
            user: _User = self._call("GET", "user", _User)
        except Refused:
            return None
        return user.id

    def _each(self, kind: type[_Item], path: str, **query: str) -> Iterator[_Item]:
        for page in range(1, _MOST_PAGES + 1):
            paging = urlencode(query | {"per_page": _PAGE_ITEMS, "page": page})
            url = f"repos/{self.name}/{path}?{paging}"
            items = self._call("GET", url, list[kind])  # type: ignore[valid-type]
            yield from items
            if len(items) < _PAGE_ITEMS:
                return
        raise CannotJudge(f"{path} has over {_PAGE_ITEMS * _MOST_PAGES:,} entries")

    def _call(self, method: str, path: str, kind: Any, content: object = None) -> Any:
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        data = None if content is None else msgspec.json.encode(content)
        request = Request(f"{self.api}/{path}", data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                return msgspec.json.decode(response.read(), type=kind)
        except HTTPError as error:
            raise _meaning_of(error, f"{method} {path}") from error
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            message = f"{method} {request.full_url} failed: {error}"
            raise _Passing(message, _AFTER_A_FAULT_S) from error


def _meaning_of(error: HTTPError, call: str) -> CannotJudge:
    """Tell a passing error from a refusal, by GitHub's "Best practices for using the REST API"."""
    answer, headers = error.read(500).decode(errors="replace"), error.headers
    message = f"GitHub answered {call} with {error.code}: {answer}"
    if (seconds := headers.get("Retry-After", "")).isdecimal():
        return _Passing(message, int(seconds), is_exact=True)
    if error.code in (403, 429):
        reset = headers.get("X-RateLimit-Reset", "")
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return _Passing(message, max(int(reset) - time.time(), 0) + 1, is_exact=True)
        if error.code == 429 or "rate limit" in answer.lower():
            return _Passing(message, _AFTER_A_LIMIT_S)
    if error.code >= 500:
        return _Passing(message, _AFTER_A_FAULT_S)
    return Refused(message + _HINTS.get(error.code, ""))


def _persistently(calls: Callable[[], _Item]) -> _Item:
    waited = 0.0
    for earlier_tries in range(_MOST_TRIES - 1):
        try:
            return calls()
        except _Passing as error:
            wait = error.wait_s if error.is_exact else error.wait_s * 2**earlier_tries
            if (waited := waited + wait) > _MOST_WAIT_S:
                raise
            print_line(f"{error} Trying again in {wait:.0f} s.", "yellow")
            time.sleep(wait)
    return calls()
