"""Widgets whose values live in the URL, so that a view can be shared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import streamlit as st

from kernelgate.console import printable
from kernelgate.report.markdown import markdown_text

# These mean the same on every page, and so travel between pages.
_FOR_ANY_CASE = "commits", "uncommitted"
_SHARED = "card", "toolchain", "case", *_FOR_ANY_CASE
# By filter, those that a change of it puts back to their defaults, even if they would still apply.
_RESETS = {
    "card": ("toolchain", "a_toolchain", "run", "a", "b", "cases", "page"),
    "toolchain": ("run", "a", "b"),
    "a_card": ("a_toolchain", "a", "b"),
    "a_toolchain": ("a", "b"),
    "case": ("output",),
    "sweep": ("along", "with"),
    "search": ("page",),
}


class Filters:
    """The URL decides each value. It is written only on a change, which leaves Back working."""

    def __init__(self, page: str) -> None:
        self.chosen: dict[str, str | list[str]] = {}
        # Defaults move as runs arrive. Those of an open view stay until the user goes elsewhere.
        place = page, {name: st.query_params.get_all(name) for name in st.query_params}
        if st.session_state.get("place") != place:
            st.session_state["place"], st.session_state["held"] = place, {}
        self._held: dict[str, Any] = st.session_state["held"]
        # After another choice, such as of a card, some of the earlier ones no longer apply.
        self._follows_a_choice = st.session_state.pop("has chosen", False)

    def one(
        self,
        name: str,
        label: str,
        options: Mapping[str, str] | Iterable[str],
        default: str | None = None,
        *,
        width: int | None = None,
        resolve: Callable[[str], str | None] = lambda _: None,
    ) -> str:
        """`options` lead from values to what is shown.

        `resolve` gives the value that a link means by another name.
        """
        labels = options if isinstance(options, Mapping) else {one: one for one in options}
        asked = st.query_params.get(name)
        if asked is not None and asked not in labels:
            asked = resolve(asked) or asked
        wanted = asked, self._held.get(name), default, *labels
        value = self._held[name] = next(key for key in wanted if key is not None and key in labels)
        st.selectbox(
            label,
            list(labels),
            format_func=lambda key: printable(labels[key]),
            width=width or "stretch",
            **self._bind(name, value),
        )
        if asked is not None and asked != value:
            self._drop_or_warn(name, [asked])
        return value

    def several(
        self, name: str, label: str, options: Sequence[str], default: Sequence[str], most: int
    ) -> list[str]:
        held = self._held.setdefault(name, default)
        asked = st.query_params.get_all(name) if name in st.query_params else held
        values = [one for one in dict.fromkeys(asked) if one in options][:most]
        st.multiselect(label, options, max_selections=most, **self._bind(name, values))
        if unknown := sorted(set(asked) - {"", *options}):
            self._drop_or_warn(name, unknown)
        return values

    def tab(self, name: str, labels: Mapping[str, str]) -> str:
        """Unlike Streamlit's tabs, it leaves the others unbuilt."""
        asked = st.query_params.get(name, "")
        value = asked if asked in labels else next(iter(labels))
        st.radio(
            "Show",
            list(labels),
            format_func=labels.__getitem__,
            horizontal=True,
            label_visibility="collapsed",
            **self._bind(name, value),
        )
        return value

    def switch(self, name: str, label: str) -> bool:
        is_on = st.query_params.get(name) != "off"
        st.toggle(label, **self._bind(name, is_on))
        return is_on

    def text(self, name: str, label: str) -> str:
        value = st.query_params.get(name, "")
        st.text_input(label, max_chars=200, **self._bind(name, value))
        return value

    def shared(self) -> dict[str, str]:
        """Give the filters that a link to another page keeps."""
        return {name: st.query_params[name] for name in _SHARED if name in st.query_params}

    def for_any_case(self) -> dict[str, str]:
        return {name: one for name, one in self.shared().items() if name in _FOR_ANY_CASE}

    def _drop_or_warn(self, name: str, unknown: Sequence[str]) -> None:
        if self._follows_a_choice:
            st.query_params[name] = self.chosen[name]
            return
        for asked in unknown:
            st.warning(f"{markdown_text(asked[:200])} is not among the choices here.")

    def _bind(self, name: str, value: Any) -> dict[str, Any]:
        key = f"filter-{name}"
        st.session_state[key], self.chosen[name] = value, _in_url(value)

        def write() -> None:
            # Defaults too, since they move as runs arrive, and a shared link should not.
            values = self.shared() | self.chosen | {name: _in_url(st.session_state[key])}
            resets = _RESETS.get(name, ())
            st.query_params.from_dict({one: values[one] for one in values if one not in resets})
            st.session_state["has chosen"] = True

        return {"key": key, "on_change": write}


def _in_url(value: str | bool | list[str]) -> str | list[str]:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value or ""
