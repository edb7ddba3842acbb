"""The labelling page in a real browser, from key presses to the fix that reads the saved table."""

import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import tiny
from support.picking import LABELS, filled, read, save_pool

import unskew
from unskew.report.labelling import keys_for

pytestmark = pytest.mark.xdist_group("browser")
KEYS = {"circle": "1", "square": "2", "red": "a", "blue": "b"}


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page, folder):
    with page.expect_download() as download:
        press(page, "Control+s")
    download.value.save_as(file := folder / "downloads" / download.value.suggested_filename)
    return file


def shows_its_image(page):
    return page.locator("#image").evaluate("image => image.decode().then(() => image.naturalWidth)") == 48


def test_from_key_presses_to_a_fix(page, task, model, table, tmp_path):
    pool, file = save_pool(table), tmp_path / "rounds" / "round1.csv"
    truth = filled(unskew.pick(task, pool, model=model, count=12, output=file), table)
    page.goto(file.with_suffix(".html").as_uri())
    assert page.locator("[aria-pressed=true]").count() == 0  # nothing is suggested
    for number, row in enumerate(truth.itertuples()):
        assert page.inner_text("#name") == row.path and shows_its_image(page)
        if number == 6:
            page.reload()
        press(page, KEYS[row.colour], KEYS[row.shape])
    assert page.inner_text("#outcome") == "12 of 12 labelled, and not saved yet"
    download = saved(page, tmp_path)
    assert download.name == file.name and read(download).equals(truth.astype(str))
    assert page.inner_text("#outcome") == "12 of 12 labelled, and saved"
    assert unskew.fix(task, pool, labels=download, model=model).provenance.level == "labels"
    assert sum(unskew.fix(task, download, model=model).fit.images_seen.values()) == 12


def test_skipping_correcting_and_undoing(page, task, model, table, tmp_path):
    unskew.pick(task, save_pool(table), model=model, count=5, output=tmp_path / "round.csv")
    page.goto((tmp_path / "round.html").as_uri())
    press(page, "1", "a", "ArrowLeft", "2", "b", "ArrowRight")  # both answers are corrected
    press(page, "ArrowRight")  # skipped
    press(page, "9", "z", "Control+a", "1", "ArrowRight")  # other keys do nothing, and the group is left blank
    press(page, "2", "b", "Backspace", "a")
    page.get_by_role("button", name="2 square").click()
    press(page, "Delete")
    page.keyboard.down("b")
    press(page, "1", "ArrowLeft", "Delete")
    page.keyboard.down("b")  # held down
    answers = [["square", "blue"], ["", ""], ["circle", ""], ["square", "red"], ["", ""]]
    assert read(saved(page, tmp_path))[LABELS].to_numpy().tolist() == answers

    # Another round under the same name starts afresh.
    unskew.pick(task, save_pool(table), model=model, count=4, output=tmp_path / "round.csv")
    page.reload()
    assert page.inner_text("#progress") == "Image 1 · 0 of 4 labelled"


def test_awkward_names_stay_text_and_many_values_have_keys(page, model, tmp_path):
    classes = ["=1+1", '"a", b', "</script><img src=x onerror=alert(1)>", "é 猫", *(f"kind {n}" for n in range(36))]
    columns = {"<b>class</b>": classes, "@place": ["-in", "out"], "light": ["day", "night"]}
    task = {"target": "<b>class</b>", "columns": {name: dict.fromkeys(some, ()) for name, some in columns.items()}}
    names = ["=cmd().png", 'a "b", <i>#1?%20.png', "ü'.png", "scan.tif"]
    for number, name in enumerate(names):
        tiny.noise_image(number).save(tmp_path / name)
    tiny.noise_image(9).save(tmp_path / "left.png")
    data = tmp_path / "pool.csv"
    pd.DataFrame({"path": names, "light": "night"}).to_csv(data, index=False)
    unskew.pick(task, data, model=model, output=tmp_path / "round.csv")
    page.goto((tmp_path / "round.html").as_uri())
    assert page.locator("fieldset").first.locator("button").all_inner_texts()[:4] == [
        f"0{number} {name}" for number, name in enumerate(classes[:4], start=1)
    ]
    for number in "1234":
        assert shows_its_image(page)
        press(page, *"43", "0", number, *"41")  # the light is given by the data, and cannot be changed
    download = saved(page, tmp_path)
    cells = list(csv.reader(download.read_text(encoding="utf-8").splitlines()))
    assert not [cell for row in cells for cell in row if cell.startswith(("=", "@", "-", "+"))]
    assert [[cell.removeprefix("'") for cell in row[1:4]] for row in cells[1:]] == [
        [name, "-in", "night"] for name in classes[:4]
    ]
    pd.DataFrame({"path": [*names, "left.png"]}).to_csv(data, index=False)
    assert list(unskew.pick(task, data, labels=download, model=model).path) == ["left.png"]


def test_it_warns_of_a_missing_image_and_of_a_browser_that_keeps_nothing(page, task, model, table, tmp_path):
    picked = unskew.pick(task, save_pool(table), model=model, count=2, output=tmp_path / "round.csv")
    (table.parent / picked.path[0]).unlink()
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('refused') }})")
    page.goto((tmp_path / "round.html").as_uri())
    page.locator("#absent").wait_for()
    press(page, "ArrowRight", "2", "a")
    assert page.is_visible("#forgetful") and list(read(saved(page, tmp_path))["shape"]) == ["", "square"]


@given(st.lists(st.integers(2, 60), min_size=1, max_size=4))
def test_every_value_has_its_own_keys_and_all_are_equally_long(sizes):
    keys = keys_for(sizes)
    every = [key for some in keys for key in some]
    assert list(map(len, keys)) == sizes and len(set(every)) == sum(sizes) and len(set(map(len, every))) == 1
