import copy
import random
from contextlib import suppress

import pandas as pd
import pytest
from PIL import Image
from support import exports, tiny
from support.exports import TASK, audit, coco_content, detections, figures, left_out, shots, write

import unskew
from unskew import UnskewError

MADE = shots()
NUMBERS = {"kite": 1, "cup": 2, "ball": 3}


def by_id(shot):
    return int(shot.stem[1:]) + 1


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data" / "boxes.json", coco_content(MADE)).parent


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("plain") / "data" / "boxes.json", coco_content(MADE)).parent
    return pytest.approx(figures(audit(root, detections(MADE, by_id, NUMBERS))))


@pytest.mark.parametrize(
    ("image_id", "how"),
    [
        (lambda shot: f"{by_id(shot):012}", "ids"),
        (lambda shot: float(by_id(shot)), "ids"),
        (lambda shot: shot.stem, "file names"),
        (lambda shot: f"C:\\photos\\{shot.stem}.png", "file names"),
    ],
)
def test_an_image_may_be_named_by_its_id_stem_or_path(root, image_id, how, plain):
    result = audit(root, detections(MADE, image_id, {name: str(number) for name, number in NUMBERS.items()}))
    assert figures(result) == plain
    assert f"the images' {how}" in next(each.matched_by for each in result.account.sources if each.unit == "detection")


def test_a_dataframe_and_the_form_of_annotations_serve_too(root, plain):
    assert figures(unskew.audit(TASK, root, predictions=pd.DataFrame(detections(MADE)))) == plain
    numbers = {"kite": 7, "cup": 1, "ball": 0}
    content = coco_content(MADE, ids=range(8, 0, -1), numbers=numbers)
    content["annotations"] = detections(MADE, lambda shot: 9 - by_id(shot), numbers)
    write(root / "saved-beside.json", content)
    assert figures(audit(root, content)) == plain


def test_numbers_that_are_both_ids_and_stems_must_be_chosen_between(root, plain):
    write(root / "boxes.json", coco_content(MADE, lambda shot: f"{9 - by_id(shot):04}.png"))
    by_stem = detections(MADE, lambda shot: 9 - by_id(shot))
    with pytest.raises(UnskewError, match="image_ids=id or --read image_ids=stem"):
        audit(root, by_stem)
    assert figures(audit(root, by_stem, image_ids="stem")) == plain
    assert figures(audit(root, detections(MADE, by_id), image_ids="id")) == plain


def test_unknown_images_are_named_and_stop_the_run_if_they_may_stand_for_known_ones(root, plain):
    stray = {"image_id": 99, "label": "cup", "bbox": [1, 1, 5, 5], "score": 0.9}
    result = audit(root, [stray, *detections(MADE, by_id)])
    assert figures(result) == plain and left_out(result.account)["its image is not in the data"] == ["no. 1 (99)"]
    with pytest.raises(UnskewError, match=r"images that the data lacks \('0'\), while 1 of"):
        audit(root, detections(MADE, lambda shot: by_id(shot) - 1))


def test_ids_that_start_again_in_each_split_are_used_only_where_the_boxes_agree(tmp_path, plain):
    made = shots(splits=("test", "train"))
    exports.coco_roboflow(root := tmp_path / "export", made)
    found = detections(made, lambda shot: int(shot.stem[1:]) % 8, NUMBERS)
    tested = len(detections(made[:8]))
    assert figures(audit(root, found[:tested])) == plain
    for wrong in (found[tested:], found):
        with pytest.raises(UnskewError, match="could be any of"):
            audit(root, wrong)


def test_detections_of_another_splits_files_of_the_same_name_are_refused(tmp_path):
    exports.coco_custom(root := tmp_path / "export", MADE)
    with pytest.raises(UnskewError, match="none of the scored images"):
        audit(root, detections(MADE, lambda shot: f"train/{shot.stem}.png"))


def test_category_ids_from_zero_stop_the_run_until_they_are_explained(root, plain):
    found = detections(MADE, by_id, {"kite": 0, "cup": 1, "ball": 2})
    with pytest.raises(UnskewError, match=r"detections have a category id that the data lacks \('0'\)"):
        audit(root, found)
    with pytest.raises(UnskewError, match="if the ids are one lower"):
        audit(root, [each for each in found if each["category_id"]])
    for numbers in ("kite,cup,ball", "ball:2,kite:0,cup:1", {"kite": 0, "cup": 1, "ball": 2}):
        assert figures(audit(root, found, category_ids=numbers)) == plain
    with pytest.raises(UnskewError, match="no number for 'ball'"):
        audit(root, found, category_ids="kite,cup")


def test_classes_that_the_data_lacks_are_named(root, plain):
    stray = {"image_id": 1, "category_id": 50, "label": "fork", "bbox": [1, 1, 5, 5], "score": 0.9}
    result = audit(root, [stray, *detections(MADE, by_id, NUMBERS)], category_ids="data")
    assert figures(result) == plain and left_out(result.account)["its class is not in the data"] == ["no. 1 (50)"]
    assert figures(audit(root, [stray, *detections(MADE, by_id)])) == plain
    misnamed = [each | {"label": each["label"].replace("cup", "mug")} for each in detections(MADE)]
    with pytest.raises(UnskewError, match=r"classes 'mug'.* none called 'cup'"):
        audit(root, misnamed)


def test_voc_has_no_numbers_but_those_of_its_own_classes(tmp_path, plain):
    exports.voc(root := tmp_path / "custom", MADE)
    with pytest.raises(UnskewError, match="no numbers of their own"):
        audit(root, detections(MADE, numbers=NUMBERS))
    assert figures(audit(root, detections(MADE, numbers=NUMBERS), category_ids=NUMBERS)) == plain

    made, task = shots(classes=["bird", "car", "dog"]), TASK | {"objects": ["bird", "car", "dog"]}
    exports.voc(root := tmp_path / "standard", made)
    assert figures(audit(root, detections(made, numbers={"bird": 3, "car": 7, "dog": 12}), task=task)) == plain
    with pytest.raises(UnskewError, match="no numbers of their own"):  # COCO's, all of which VOC also uses
        audit(root, detections(made, numbers={"bird": 16, "car": 3, "dog": 18}), task=task)


def test_what_predict_writes_goes_by_path_and_label_and_the_displayed_pixels(root, plain):
    exif = Image.Exif()
    exif[0x0112] = 6
    found = []
    for shot in MADE:
        Image.new("RGB", (exports.WIDTH * 2, exports.HEIGHT * 2)).save(root / f"{shot.stem}.png", exif=exif)
        for name, (x, y, width, height), score in shot.found:
            box = [2 * value for value in (exports.HEIGHT - y - height, x, height, width)]
            found.append({"image_id": 0, "category_id": 1, "bbox": box, "score": score, "label": name})
            found[-1]["path"] = f"elsewhere/{shot.stem}.png"
    assert figures(audit(root, found)) == plain


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, float("nan"), 4]}, "not four finite"),
        ({"bbox": [1, 2, None, 4]}, "not four finite"),
        ({"bbox": [1, 2, -3, 4]}, "not four finite"),
        ({"bbox": [1, 2, 3]}, "not four finite"),
        ({"score": float("nan")}, "not between 0 and 1"),
        ({"score": 90}, "not between 0 and 1"),
        ({"image_id": None}, "'image_id' is missing"),
    ],
)
def test_a_malformed_detection_is_named(root, change, message):
    found = detections(MADE)
    found[2] |= change
    with pytest.raises(UnskewError, match=f"detection 3: .*{message}"):
        audit(root, found)


def test_boxes_in_another_form_are_not_taken_for_cocos(root, plain):
    def rewritten(change):
        return [each | {"bbox": change(*each["bbox"])} for each in detections(MADE)]

    corners = rewritten(lambda x, y, width, height: [x, y, x + width, y + height])
    with pytest.raises(UnskewError, match="detection_boxes=xyxy"):
        audit(root, corners)
    assert figures(audit(root, corners, detection_boxes="xyxy")) == plain
    with pytest.raises(UnskewError, match="shares of the image"):
        audit(root, rewritten(lambda *box: [value / 128 for value in box]))


def test_ungrouped_images_count_for_ap_if_the_task_asks(root, plain):
    content = coco_content(MADE)
    content["images"][0]["gender"] = None
    write(root / "boxes.json", content)
    grouped, every = (audit(root, detections(MADE), task=TASK | {"ap_on_all_images": on}) for on in (False, True))
    assert grouped.scores.ap != every.scores.ap == pytest.approx(plain.expected[3])


@pytest.mark.parametrize("seed", range(3))
def test_reordering_and_renumbering_change_no_score_even_where_scores_tie(root, seed):
    rng, made = random.Random(seed), shots(seed, count=12)
    for shot in made:
        shot.found = [(name, box, round(score, 1)) for name, box, score in shot.found]
    write(root / "boxes.json", coco_content(made))
    before = audit(root, detections(made, by_id, NUMBERS)).scores
    ids, numbers = rng.sample(range(100), 12), dict(zip(NUMBERS, rng.sample(range(9), 3), strict=True))
    content, found = (
        coco_content(made, ids=ids, numbers=numbers),
        detections(made, lambda s: ids[by_id(s) - 1], numbers),
    )
    for entries in (*content.values(), found):
        rng.shuffle(entries)
    write(root / "boxes.json", content)
    assert audit(root, found).scores == before


def test_any_naming_gives_the_same_figures_or_a_refusal(tmp_path, plain):
    accepted = 0
    for seed in range(40):
        rng, made = random.Random(seed), copy.deepcopy(shots(splits=("test", "train")))
        stems, pattern = rng.sample(range(rng.choice([16, 20, 500])), 16), rng.choice(["{}", "{:05}", "photo {}"])
        start, restart = rng.choice([0, 1]), rng.random() < 0.5
        ids = {}
        for position, shot in enumerate(made):
            shot.stem = pattern.format(stems[position])
            ids[shot.stem] = start + (position % 8 if restart else position)
        root = tmp_path / str(seed) / "data"
        for split, some in exports.by_split(made).items():
            write(root / f"{split}.json", coco_content(some, ids=[ids[shot.stem] for shot in some]))
        image_id = rng.choice([lambda shot, ids=ids: ids[shot.stem], lambda shot: shot.stem])
        shift = rng.choice([0, 0, 0, -1, 1])
        found = detections(rng.choice([made, made[:8]]), image_id, {name: n + shift for name, n in NUMBERS.items()})
        with suppress(UnskewError):
            assert figures(audit(root, found)) == plain, seed
            accepted += 1
    assert accepted >= 10


def test_a_fixes_predictions_on_voc_audit_as_the_fix_itself_does(tmp_path, detector):
    exports.voc(root := tmp_path / "export", MADE)
    for number, shot in enumerate(MADE):
        tiny.noise_image(number, (exports.WIDTH, exports.HEIGHT)).save(root / "JPEGImages" / f"{shot.stem}.png")
    unskew.fix(TASK, model=detector("owlvit"), method="textfair", output=tmp_path / "fix")
    unskew.predict(tmp_path / "fix", root / "JPEGImages", threshold=0, output=tmp_path / "found.json")
    direct = unskew.audit(TASK, root, model=tmp_path / "fix").samples.filter(like="score_")
    from_file = unskew.audit(TASK, root, predictions=tmp_path / "found.json").samples.filter(like="score_")
    pd.testing.assert_frame_equal(from_file, direct, atol=1e-5)
