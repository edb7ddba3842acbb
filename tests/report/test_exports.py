"""Tables as DataFrames, CSV and LaTeX, and figures as SVG."""

import csv
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint
from support import audits

import unskew
from unskew.report import exports
from unskew.report.parts import Cell, HeatMap, Line, LineChart, Report, Row, Section, Table
from unskew.report.wording import NO_VALUE, count, percent, percent_span

HOSTILE = ["=1+1", r"[50%] a_b & $c #d {e} ~f ^g \input{x} <h> |i| `j`", '*</text><script>alert("x")</script>\x1b']


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    audits.audit({(pet, place): 2 for pet in HOSTILE for place in ("@in", "out")}, each=5, output=folder)
    return folder


def test_a_table_holds_the_unrounded_figures_in_python_on_disk_and_after_loading(tmp_path):
    groups = audits.audit(audits.BIASED, each=70, output=tmp_path).tables["groups"]
    assert list(groups) == ["Group", "Images", "Accuracy", "Accuracy low", "Accuracy high"]
    right = [70 - wrong for wrong in audits.BIASED.values()]
    low, high = proportion_confint(right, 70, method="wilson")
    assert groups["Images"].dtype == "int64" and groups["Accuracy"].tolist() == [each / 70 for each in right]
    assert groups["Accuracy low"].tolist() == pytest.approx(low) and groups["Accuracy high"].tolist() == pytest.approx(
        high
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "tables" / "groups.csv"), groups, rtol=1e-11)
    loaded = unskew.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.tables["groups"], groups)
    assert {file.stem: file.read_text() for file in tmp_path.glob("tables/*.tex")} == loaded.latex
    assert {file.stem: file.read_text() for file in tmp_path.glob("figures/*.svg")} == loaded.figures
    assert r"\textbf{50.0\%}" in loaded.latex["groups"]


def test_blanks_remarks_and_repeated_headers():
    rows = [
        Row([Cell("007"), Cell(percent(0.25), percent_span((0.1, 0.4))), Cell(count(1_234_567), "large")]),
        Row([Cell("b"), Cell(NO_VALUE, "no image"), Cell(count(0))], folded=True),
    ]
    frame = exports.frame(Table(["", "Rate", "Rate"], rows, in_page=1))
    assert list(frame) == ["Name", "Rate", "Rate low", "Rate high", "Rate note", "Rate 2", "Rate note 2"]
    assert frame.iloc[0].tolist() == ["007", 0.25, 0.1, 0.4, "", 1_234_567, "large"]
    assert frame.iloc[1, 1:4].isna().all() and frame["Rate note"][1] == "no image"


def test_names_stay_text_in_a_spreadsheet_and_in_a_figure(hostile):
    for file in hostile.glob("tables/*.csv"):
        with file.open() as opened:
            assert not [cell for row in csv.reader(opened) for cell in row if cell.startswith(("=", "@"))]
    drawn = ElementTree.parse(hostile / "figures" / "where-it-goes-wrong-accuracy-by-place.svg").getroot()
    assert drawn.tag == "{http://www.w3.org/2000/svg}svg" and not drawn.findall(".//{*}script")
    assert {HOSTILE[0], HOSTILE[1], HOSTILE[2].replace("\x1b", "?"), "60.0%"} <= set(drawn.itertext())


def test_latex_is_escaped(hostile):
    escaped = (
        r"{[}50\%{]} a\_b \& \$c \#d \{e\} \textasciitilde{}f \textasciicircum{}g \textbackslash{}input\{x\} "
        r"\textless{}h\textgreater{} \textbar{}i\textbar{} \textasciigrave{}j\textasciigrave{}"
    )
    assert escaped in (hostile / "tables" / "groups.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="No pdflatex is on PATH.")
def test_latex_compiles(hostile, tmp_path):
    tables = "\n\n".join(file.read_text() for file in hostile.glob("tables/*.tex"))
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "a.tex"], cwd=tmp_path, check=True)


def test_any_sections_charts_become_figures_with_distinct_names():
    chart = LineChart.of("Gap", "Depth", [Line("a < b", [1, 2], [0.5, 0.25], [(0.4, 0.6), (0.2, 0.3)])])
    heads = HeatMap("Heads", {"layer 1": [(0.2, True), (-0.1, False)]})
    figures = exports.figures(Report("", "", "", [], [Section("../Düsseldorf", parts=[chart, chart, heads])], [], []))
    assert list(figures) == ["dusseldorf-gap", "dusseldorf-gap-2", "dusseldorf-heads"]
    line, _, heat = (ElementTree.fromstring(figure._repr_svg_()) for figure in figures.values())
    assert "a < b" in line.itertext() and line.find(".//{*}polyline").get("points").split()[1].startswith("448.0,")
    assert [box.get("fill-opacity") for box in heat.findall("{*}rect[@width='21']")] == ["1.00", "0.50"]


def test_a_later_run_removes_its_own_stale_files_and_no_others(tmp_path):
    task, data, predictions = audits.predicted(audits.BIASED)
    unskew.audit(task, data, predictions=predictions, output=tmp_path)
    (mine := tmp_path / "tables" / "mine.csv").write_text("mine")
    record = json.loads((tmp_path / "result.json").read_text())["sha256"]
    assert {"tables/where-it-goes-wrong-accuracy-by-place.csv", "figures/groups.svg"} <= set(record)
    unskew.audit(task, data.assign(place=""), predictions=predictions, output=tmp_path)
    assert not list(tmp_path.glob("*/*by-place*")) and mine.read_text() == "mine"


@pytest.mark.parametrize("name", ["tables/groups.tex", "figures/groups.svg"])
@pytest.mark.parametrize("earlier_run", [True, False])
def test_an_edited_or_foreign_file_is_not_replaced(name, earlier_run, tmp_path):
    if earlier_run:
        audits.audit(audits.FAIR, output=tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(unskew.UnskewError, match=name):
        audits.audit(audits.BIASED, output=tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before


def test_many_classes_make_a_small_page_and_a_whole_table():
    wrong = {(f"pet {pet}", place): 1 + 2 * (pet == 250) for pet in range(300) for place in ("in", "out")}
    result = audits.audit(wrong, each=3)
    page = result.to_html()
    assert len(page) < 200_000 and len(result.tables["groups"]) == 600
    assert page.partition('<th scope="row">')[2].startswith("pet 250<")
