"""`evaluate`, and how results show themselves."""

from html.parser import HTMLParser

import numpy as np
import pytest

import constrain
from constrain.extraction import review
from constrain.extraction.comparing import pairs
from extraction.readers import NUMBER, STRING, believing, by_pattern, record

SCHEMA = record(city=STRING, price=NUMBER)
MODEL = believing(by_pattern(city="[A-Z][a-z]+", price="[0-9]+"))
LABELLED = [
    ("to Oslo for 5", {"city": "oslo", "price": 5.0}),
    ("Ann went to Lima", {"city": "Lima"}),
    ("gate 7 in rome", {"city": "rome"}),
    ("", {"price": 1}),
]


@pytest.fixture(scope="module")
def evaluation():
    return constrain.evaluate(MODEL, SCHEMA, LABELLED)


def test_the_counts(evaluation):
    assert {name: scores[3:] for name, scores in evaluation.fields.items()} == {"/city": (2, 3, 1), "/price": (2, 2, 1)}
    assert [each.value for each in evaluation.overall[:3]] == pytest.approx([2 / 4, 2 / 5, 4 / 9])
    assert {each[:4] for each in evaluation.mistakes[:2]} == {(1, "/city", "Ann", "Lima"), (2, "/price", 7, None)}
    assert {each[:4] for each in evaluation.mistakes[2:]} == {(2, "/city", None, "rome"), (3, "/price", None, 1)}
    assert evaluation.curve[-1][1:] == pytest.approx((1, 0.5, 0.4))


def test_the_report_and_the_plot(evaluation, tmp_path):
    assert "all fields  0.50 (" in str(evaluation)
    assert "labelled[3], text: it is empty" in str(evaluation)
    line = evaluation.plot(tmp_path / "curve.png").axes[0].lines[0]
    assert line.get_xydata().tolist() == [[point.coverage, point.precision] for point in evaluation.curve]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_threshold_keeps_what_the_curve_says():
    model = believing(lambda text: {"city": {"Oslo": float(text[5:8]), "Lima": 0.05, "none": 1 - float(text[5:8])}})
    labelled = [(f"Oslo {share} Lima", {"city": "Oslo" if share > 0.4 else "Lima"}) for share in (0.2, 0.4, 0.6, 0.8)]
    for point in constrain.evaluate(model, record(city=STRING), labelled).curve:
        scores = constrain.evaluate(model, record(city=STRING), labelled, threshold=point.threshold).overall
        assert (scores.precision.value, scores.recall.value) == pytest.approx((point.precision, point.recall))


@pytest.mark.parametrize("right", [3, 10])
def test_with_one_value_a_row_the_interval_is_jeffreys(right):
    labelled = [("to Oslo", {"city": "Oslo" if row < right else "to"}) for row in range(10)]
    _, low, high = constrain.evaluate(MODEL, SCHEMA, labelled).overall.precision
    expected = np.quantile(np.random.default_rng(1).beta(right + 0.5, 10.5 - right, 100_000), [0.025, 0.975])
    assert [low, high] == pytest.approx(expected, abs=0.02)


def test_items_are_paired_by_likeness_and_types_count():
    found = {"items": [{"a": "y", "n": 2}, {"a": "x", "n": True}], "code": "007", "sum": 12.5}
    label = {"items": [{"a": "w"}, {"a": "x", "n": 1}, {"a": "y", "n": 2}], "code": "7", "sum": "12.50"}
    assert [pair for pair in pairs(found, label) if not pair.is_right] == [
        ("/items/*/n", "/items/1/n", True, 1),
        ("/items/*/a", "/items/2/a", None, "w"),
        ("/code", "/code", "007", "7"),
    ]


def test_a_label_that_breaks_the_schema_is_refused():
    with pytest.raises(constrain.InvalidError, match=r"labelled\[1\]: its value breaks the schema"):
        constrain.evaluate(MODEL, SCHEMA, [LABELLED[0], ("x", {"price": "free"})])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= dict(attrs).keys()

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))


def test_users_text_stays_text():
    hostile = '<script>alert(1)</script>" onclick="x'
    schema, model = record(**{hostile: STRING}), believing({hostile: "<script>"})
    results = constrain.extract_batch(model, schema, [f"a {hostile} b", [hostile]])
    evaluation = constrain.evaluate(model, schema, [(f"a {hostile} b", {hostile: hostile})])
    shown = [results, results[0], evaluation]
    for html in review.page([(hostile, each) for each in results], hostile), *(each._repr_html_() for each in shown):
        page = Page(html)
        assert "script" not in page.tags
        assert "onclick" not in page.attributes
        assert hostile in "".join(text for _, text in page.texts)
    assert ("mark", "<script>") in Page(results[0]._repr_html_()).texts


def test_the_least_sure_row_comes_first():
    model = believing(lambda text: {"city": {"Oslo": 1} if "sure" in text else {"Lima": 0.5, "Oslo": 0.4}})
    html = constrain.extract_batch(model, record(city=STRING), ["sure Oslo", "Lima or Oslo"])._repr_html_()
    assert [text for tag, text in Page(html).texts if tag == "h2"] == ["Row 1", "Row 0"]
