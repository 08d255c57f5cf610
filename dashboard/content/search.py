"""Finding cases by what a user types. site.js does the same on the exported site."""

import re

_PUNCTUATION = re.compile(r"[\W_]+")


def is_found(typed: str, text: str) -> bool:
    """Whether the text has every word, in any order, whatever the case and the punctuation."""
    plain = _PUNCTUATION.sub("", text.casefold())
    return all(word in plain for word in _PUNCTUATION.split(typed.casefold()))
