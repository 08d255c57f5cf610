"""Opening pages with AppTest, and reading what they show."""

import json
from dataclasses import dataclass, field
from datetime import timedelta
from html.parser import HTMLParser
from urllib.parse import parse_qsl, unquote, urlsplit

from kernelgate.gate.accept import accept
from tests.support import ROOT, START, commit, run

APP = str(ROOT / "dashboard/app.py")
VIEWS = [
    ("overview", {}),
    ("changes", {}),
    ("speed", {}),
    ("speed", {"show": "several"}),
    ("speed", {"show": "costs"}),
    ("precision", {}),
    ("precision", {"show": "map"}),
    ("sweeps", {}),
    ("compare", {}),
    ("headroom", {}),
]
CRASH = {"outcome": "crashed", "message": "boom", "time": None, "outputs": {}, "peers": {}}


def night(store, number, *cases, reason="", **changes):
    """Store a run of commit `number`. With a reason, it becomes the baseline."""
    defaults = {"commit": commit(number), "measured_at": START + timedelta(days=number)}
    made = run(*cases, **defaults | changes)
    store.add_run(made)
    if reason:
        previous = store.baseline_for(made)
        store.write_baseline(accept(made, previous, reason, ["*"]).baseline)
    return made


def show(page="overview", **query):
    from streamlit.testing.v1 import AppTest

    app = AppTest.from_file(APP, default_timeout=60)
    app.query_params.update(query)
    return again(app.switch_page(f"views/{page}.py"))


def again(app):
    app.run()
    assert not app.exception, app.exception[0].stack_trace
    return app


def box(app, label):
    return next(one for one in app.selectbox if one.label == label)


def choose(app, label, value):
    box(app, label).set_value(value)
    return again(app)


def url_of(app):
    return {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in app.query_params.items()
    }


def table(app, title, *others):
    """The first table that has this column: that column or, with others, their rows."""
    frame = next(one for one in _frames(app) if title in one)
    if "Case" in frame:
        frame["Case"] = [unquote(link.rpartition("#")[2]) for link in frame["Case"]]
    if "Verdict" in frame:
        frame["Verdict"] = ["".join(badges) for badges in frame["Verdict"]]
    frame = frame.astype(object).where(frame.notna(), None)
    return frame[[title, *others]].values.tolist() if others else frame[title].tolist()


def _frames(app):
    """The grids, and then the tables of text."""
    import pandas as pd

    yield from (one.value for one in app.dataframe)
    for one in html_of(app).find("table"):
        head, *rows = (
            [x.text or None for x in row.find("th") + row.find("td")] for row in one.find("tr")
        )
        yield pd.DataFrame(rows, columns=head)


def titles(app):
    return {title for one in app.dataframe for title in one.value}


def texts(elements):
    return "\n".join(one.value for one in elements)


@dataclass
class Element:
    tag: str
    attributes: dict
    parts: list = field(default_factory=list)

    @property
    def text(self):
        joined = "".join(x if isinstance(x, str) else f" {x.text} " for x in self.parts)
        return " ".join(joined.split())

    @property
    def classes(self):
        return (self.attributes.get("class") or "").split()

    def find(self, name):
        """All inside it with that tag or class."""
        inner = [one for one in self.parts if isinstance(one, Element)]
        return [
            x for one in inner for x in [one][: name in (one.tag, *one.classes)] + one.find(name)
        ]

    @property
    def links(self):
        """Each text, with its page and its query."""
        addresses = [(one.text, urlsplit(one.attributes["href"])) for one in self.find("a")]
        return [(text, x.path.lstrip("./"), dict(parse_qsl(x.query))) for text, x in addresses]


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        self.open[-1].parts.append(element := Element(tag, dict(attributes)))
        if tag not in ("meta", "link", "input", "br"):
            self.open.append(element)

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, data):
        self.open[-1].parts.append(data)


def parsed(html):
    (tree := _Tree()).feed(html)
    return tree.open[0]


def html_of(app):
    return parsed("".join(one.proto.body for one in app.get("html")))


def statuses(app):
    """The first screen's lines, each as its class and its text."""
    lists = html_of(app).find("statuses")
    return [(line.classes[0], line.text) for one in lists for line in one.find("li")]


def verdicts(app):
    return [status for status, _ in statuses(app)]


def findings(app):
    return "\n".join(one.text for one in html_of(app).find("finding"))


def charts(app):
    found = app.get("vega_lite_chart") or app.get("arrow_vega_lite_chart")
    return [json.loads(chart.proto.spec) for chart in found]


def marks(chart, name, *fields):
    rows = [row for one in chart["layer"] if one["name"] == name for row in one["data"]["values"]]
    return [tuple(row[field] for field in fields) if fields[1:] else row[fields[0]] for row in rows]


def y_axis(chart):
    return next(one["encoding"]["y"] for one in chart["layer"] if one["name"] == "points")
