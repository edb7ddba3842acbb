"""The report in a real browser. The `page` fixture fails a test on any use of a network."""

import shutil
from pathlib import Path

import pytest
from support import audits, tiny

import unskew

pytestmark = pytest.mark.xdist_group("browser")
STORED = Path(__file__).parents[1] / "stored" / "0.2.1"
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 667}
HOSTILE = '<img src="x" onerror="document.title=1">'
PLACES = ["indoors", "outdoors", "a_very_long_name_" * 3, "sea", "sky", "snow", "street"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A biased audit with pictures in `out`, and a copy of its report in `moved/away`."""
    folder = tmp_path_factory.mktemp("page")
    wrong = {(pet, place): 1 for pet in (HOSTILE, "dog") for place in PLACES} | {(HOSTILE, "outdoors"): 9}
    task, data, predictions = audits.predicted(wrong, each=10)
    for name in data["path"]:
        tiny.noise_image(0).save(folder / name)
    data.to_csv(folder / "pets.csv", index=False)
    unskew.audit(task, folder / "pets.csv", predictions=predictions, output=folder / "out")
    shutil.copytree(folder / "out", folder / "moved" / "away")
    return folder


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_answers_are_on_the_first_screen_and_nothing_scrolls_sideways(page, folder, size, tmp_path):
    files = [folder / "out" / "report.html"]
    for name in ("classify-fix", "search-fix", "detect-fix", "detect-compare"):
        files.append(tmp_path / f"{name}.html")
        files[-1].write_text(unskew.load(STORED / name).to_html())
    page.set_viewport_size(size)
    for file in files:
        page.goto(file.as_uri())
        bottoms = page.eval_on_selector_all(".headline", "all => all.map(each => each.getBoundingClientRect().bottom)")
        assert len(bottoms) >= 3 and max(bottoms) <= size["height"], file.name
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        overflows = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"
        assert not page.eval_on_selector_all("html, .scroll", overflows), file.name
        assert "`" not in page.inner_text("body")


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_cell_opens_its_errors_from_the_keyboard(page, folder, size):
    page.set_viewport_size(size)
    page.goto((folder / "out" / "report.html").as_uri())
    assert not page.get_by_role("dialog").count()
    for key in ("Tab", "Tab", "Tab", "Enter"):  # the command, then the first row's cells
        page.keyboard.press(key)
    opened = page.get_by_role("dialog")
    assert (
        f"{HOSTILE}, outdoors" in opened.inner_text() and "9 of 10 images wrong: all called dog" in opened.inner_text()
    )
    assert opened.locator("img").evaluate_all("all => all.map(each => each.alt)") == [
        f"{10 + at}.png" for at in range(9)
    ]
    assert opened.locator("img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    assert opened.bounding_box()["width"] <= size["width"]
    page.keyboard.press("Escape")
    assert not page.get_by_role("dialog").count()
    assert HOSTILE in page.inner_text(".answers") and page.title() != "1" and not page.locator("img[src=x]").count()


def test_a_moved_report_explains_its_missing_pictures(page, folder):
    said = "image => getComputedStyle(image, '::after').height != 'auto' && getComputedStyle(image, '::after').content"
    page.goto((folder / "out" / "report.html").as_uri())
    assert not page.locator("img:visible").first.evaluate(said)
    page.goto((folder / "moved" / "away" / "report.html").as_uri())
    assert "Picture not found on this machine" in page.locator("img:visible").first.evaluate(said)
    assert "missing on another machine" in page.inner_text("body") and "--embed-images" in page.inner_text("body")


def test_folded_rows_open_and_the_page_is_dark_on_a_screen_alone(page, tmp_path):
    (file := tmp_path / "report.html").write_text(unskew.load(STORED / "detect-fix").to_html())
    page.goto(file.as_uri())
    folded = page.locator("details", has_text="does not stand out from chance")
    assert not folded.locator("tbody tr").first.is_visible()
    folded.locator("summary").click()
    assert folded.locator("tbody tr").first.is_visible()
    for media, paper in (("screen", "rgb(20, 24, 31)"), ("print", "rgb(255, 255, 255)")):
        page.emulate_media(media=media, color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == paper
    page.set_viewport_size({"width": 700, "height": 1000})  # a sheet of paper, less its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
