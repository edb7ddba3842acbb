import csv
from html.parser import HTMLParser
from urllib.parse import unquote

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny

import unskew
from unskew.report.parts import Axis

HOSTILE = ['=cmd|<script>alert("x")</script>', "[red]\x1b[2J+1"]


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def sources(self):
        return [value for _, attributes in self.tags for name, value in attributes.items() if name in ("src", "href")]


@pytest.fixture
def hostile_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = ['=a #1" onerror="x.png', "b%20.png"]
    for seed, path in enumerate(paths):
        tiny.noise_image(seed).save(path)
    task = {"target": "kind", "columns": {"kind": {name: [] for name in HOSTILE}}}
    data = pd.DataFrame({"path": paths, "kind": HOSTILE})
    return unskew.audit(task, data, predictions=data.assign(kind=HOSTILE[::-1]), output="out")


def test_names_stay_text_everywhere(hostile_result, tmp_path, capsys):
    tags = Tags((tmp_path / "out" / "report.html").read_text()).tags
    assert not [tag for tag, attributes in tags if tag == "script" or "onerror" in attributes]
    with (tmp_path / "out" / "samples.csv").open() as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    hostile_result.show(tmp_path)
    printed = capsys.readouterr().out
    assert "[red]" in printed and "\x1b" not in printed


def test_pictures_point_at_the_users_files_unless_embedded(hostile_result, tmp_path):
    sources = set(Tags((tmp_path / "out" / "report.html").read_text()).sources())
    assert len(sources) == 2 and all((tmp_path / "out" / unquote(source)).is_file() for source in sources)
    assert not [file for file in (tmp_path / "out").rglob("*.*") if b"base64" in file.read_bytes()]
    embedded = set(Tags(hostile_result.to_html(embed_images=True)).sources())
    assert len(embedded) == 2 and all(source.startswith("data:image/jpeg") for source in embedded)


def test_a_notebook_shows_the_pictures_of_a_new_or_a_loaded_result(hostile_result, tmp_path):
    for result in (hostile_result, unskew.load("out")):
        ((_, frame),) = Tags(result._repr_html_()).tags
        assert {source[:10] for source in Tags(frame["srcdoc"]).sources()} == {"data:image"}
    for file in tmp_path.glob("*.png"):
        file.unlink()
    page = unskew.load("out").to_html(embed_images=True)
    assert not Tags(page).sources() and "b%20.png" in page and "was not at hand" in page


def test_a_loaded_result_keeps_the_pictures_that_were_embedded(hostile_result, tmp_path):
    hostile_result.save("shared", embed_images=True)
    for file in tmp_path.glob("*.png"):
        file.unlink()
    loaded = unskew.load("shared")
    assert len(set(Tags(loaded.to_html(embed_images=True)).sources())) == 2
    assert "base64" not in loaded.to_html("elsewhere")


@given(st.lists(st.floats(-1e6, 1e6).map(lambda x: round(x, 6)), min_size=1, max_size=5))
def test_an_axis_covers_its_values_with_few_ticks(values):
    axis = Axis.covering(values)
    assert all(-1e-3 <= axis.share(value) <= 1 + 1e-3 for value in values)
    assert 2 <= len(axis.ticks) <= 8
