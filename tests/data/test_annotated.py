import tomllib

import numpy as np
import pytest
from PIL import Image
from support import exports
from support.exports import CLASSES, TASK, audit, coco_content, detections, figures, left_out, shots, write

import unskew
from unskew import UnskewError, load_task
from unskew.data import load_data
from unskew.data.annotated import read_annotated
from unskew.kinds.detect.samples import Scenes
from unskew.workflow.run import Run

MADE = shots(splits=("test", "train"))
TESTED = MADE[:8]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The figures of the test images, from one plain COCO file."""
    root = tmp_path_factory.mktemp("plain") / "data"
    write(root / "boxes.json", coco_content(TESTED))
    result = audit(root, detections(TESTED))
    found = [
        any(each[0] == name and each[2] > 0.5 for each in shot.found) for shot in TESTED for name, _ in shot.objects
    ]
    assert result.scores.recall == pytest.approx(np.mean(found)) and 0 < result.scores.ap < 1
    return pytest.approx(figures(result))


def select(data, task=TASK, **read):
    loaded = load_task(task, read)
    return Scenes.select(loaded, load_data(data, loaded), Run())


def boxes(scenes):
    return [[(each.category, np.round(each.box, 4).tolist()) for each in scene.objects] for scene in scenes.upright]


@pytest.mark.parametrize("layout", exports.LAYOUTS)
def test_every_export_gives_the_figures_of_plain_coco_whatever_lies_nearby(root, layout, plain):
    layout(root, MADE)
    write(root / "log.csv", "epoch,loss\n1,0.3\n")
    write(root / "annotators.csv", "id,gender\n1,woman\n2,man\n")
    write(root / "broken.json", '{"learning_rate": ')
    write(root / "settings.yaml", "a: [")
    write(root / "other" / "boxes.json", coco_content(shots(1), lambda shot: f"other-{shot.stem}.png"))
    result = audit(root, detections(MADE))
    assert figures(result) == plain
    assert len(left_out(result.account)["its image is not among those scored"]) == len(detections(MADE[8:]))
    expected = [[(name, [x, y, x + w, y + h]) for name, (x, y, w, h) in shot.objects] for shot in TESTED]
    assert boxes(select(root)) == expected
    assert {name.lower() for name in tomllib.loads(unskew.init(root))["objects"]} == set(CLASSES)


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        (exports.coco_custom, "annotations/custom_test.json"),
        (exports.coco_roboflow, "test/_annotations.coco.json"),
        (exports.coco_roboflow, "test"),
        (exports.coco_roboflow, "groups.csv"),
        (exports.yolo_roboflow, "data.yaml"),
        (exports.cvat, "annotations.xml"),
        (exports.label_studio, "project-3.json"),
        (exports.open_images, "annotations/test-annotations-bbox.csv"),
    ],
)
def test_naming_one_file_finds_the_same_images_and_tables(root, layout, file, plain):
    layout(root, MADE)
    assert figures(audit(root, detections(TESTED), root / file)) == plain
    assert len(select(root / file).images) == 8


@pytest.mark.parametrize("folder", ["annotations", "exported"])
def test_a_table_above_a_named_file_is_joined(root, folder, plain):
    content = coco_content(TESTED)
    for image in content["images"]:
        del image["gender"]
    file = write(root / folder / "instances_default.json", content)
    with pytest.raises(UnskewError, match="neither captions nor a column"):
        select(file)
    exports.groups(root, TESTED)
    assert figures(audit(root, detections(TESTED), file)) == plain


def test_tables_that_disagree_or_are_damaged_stop_the_run(root):
    write(root / "boxes.json", coco_content(TESTED))
    write(root / "more.csv", "path,gender\np0.png,woman\np99.png,man\n")
    with pytest.raises(UnskewError, match="'man / woman'"):
        select(root)
    named = load_data(root / "more.csv", load_task(TASK))
    assert named.table.text("gender").tolist()[:2] == ["woman", ""]
    assert ["p99.png"] in left_out(named.account).values()
    write(root / "more.csv", 'path,gender\np0.png,"man\np1.png,woman\n')
    with pytest.raises(UnskewError, match=r"more\.csv"):
        select(root)


def test_a_table_must_tell_apart_files_of_one_name(root):
    twins = shots(splits=("test", "train"), count=2)
    twins[2].stem, twins[3].stem, twins[2].gender = "p0", "p1", "woman"
    exports.coco_custom(root, twins)
    write(root / "ages.csv", "path,caption\np0.png,a man\n")
    with pytest.raises(UnskewError, match=r"'p0\.png' could be any of"):
        select(root)
    write(root / "ages.csv", "path,caption\ntrain2017/p0.png,a woman\n")
    assert [scene.captions for scene in load_data(root).scenes] == [[], [], ["a woman"], []]


def test_a_named_table_of_labels_ignores_annotations_nearby(root):
    write(root / "other" / "boxes.json", coco_content(TESTED, lambda shot: f"other-{shot.stem}.png"))
    table = write(root / "labels.csv", "path,pet\np0.png,cat\np1.png,dog\n")
    assert load_data(table).scenes is None


def test_two_formats_that_differ_must_be_chosen_between(root, plain):
    exports.voc(root, TESTED)
    write(root / "converted.json", coco_content(TESTED))
    assert figures(audit(root, detections(TESTED))) == plain
    write(root / "converted.json", coco_content(TESTED[:6]))
    with pytest.raises(UnskewError, match="--read format=NAME"):
        select(root)
    assert figures(audit(root, detections(TESTED), format="voc")) == plain


def test_a_split_of_unknown_name_is_never_pooled(root, plain):
    exports.voc_roboflow(root, shots(splits=("second", "train")))
    with pytest.raises(UnskewError, match="second"):
        select(root)
    assert figures(audit(root, detections(TESTED), test="second")) == plain


def test_vocs_lists_name_what_they_leave_out_and_may_not_overlap(root):
    exports.voc(root, MADE)
    write(root / "ImageSets/Main/trainval.txt", "".join(f"{shot.stem}\n" for shot in MADE[8:]))
    write(root / "ImageSets/Main/test.txt", "p0\np1\np404\n")
    scenes = select(root)
    named = left_out(scenes.rows.account)
    assert len(scenes.rows) == 2 and len(named["no split in ImageSets lists it"]) == 6 and ["p404"] in named.values()
    write(root / "ImageSets/Main/test.txt", "p0\np1\np9\n")
    with pytest.raises(UnskewError, match=r"p9\.png' in both"):
        select(root)


def test_a_difficult_object_is_no_crowd(root):
    exports.voc(root, TESTED)
    file = root / "Annotations" / "p0.xml"
    file.write_text(file.read_text().replace("<difficult>0", "<difficult>1", 1))
    scenes = select(root)
    truth = scenes.true_boxes(scenes.upright)[0]
    assert truth.difficult.tolist() == [True, False] and not truth.ignored.any()


def test_names_that_differ_in_case_are_one_category(root, plain):
    content = coco_content(TESTED)
    content["categories"] += [{"id": 9, "name": "Kite"}, {"id": 10, "name": 7}]
    content["annotations"][0]["category_id"] = 9
    write(root / "boxes.json", content)
    for kite in (1, 9):
        result = audit(root, detections(TESTED, numbers={"kite": kite, "cup": 2, "ball": 3}))
        assert figures(result) == plain
    assert "The categories 'Kite', 'kite' are read as one." in result.account.remarks
    assert load_data(root).categories["7"].name == "7"


@pytest.mark.parametrize("mark", ["0", "false", None, 1, "1"])
def test_crowds_written_as_text_or_marked_on_everything_are_ordinary_objects(root, mark, plain):
    content = coco_content(TESTED)
    content["annotations"] = [each | {"iscrowd": mark} for each in content["annotations"]]
    write(root / "boxes.json", content)
    result = audit(root, detections(TESTED))
    assert figures(result) == plain
    if mark in (1, "1"):
        assert any("11 annotations iscrowd, read as ordinary" in remark for remark in result.account.remarks)
        assert audit(root, detections(TESTED), crowds="crowds").scores.ap is None


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, float("nan"), 4]}, "annotation 2, its box has a coordinate that is not"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "annotation 2, its box has a negative"),
        ("annotations", {"bbox": [1, 2, 3]}, "annotation 2, its bbox is"),
        ("annotations", {"bbox": "1234"}, "annotation 2, its bbox is"),
        ("annotations", {"iscrowd": "maybe"}, "annotation 2, its iscrowd is 'maybe'"),
        ("categories", {"name": None}, "the id 2 has no name"),
        ("categories", {"id": 1}, "two categories have the id 1"),
        ("images", {"file_name": "p0.png"}, "'p0.png' more than once"),
    ],
)
def test_a_malformed_entry_is_named(root, part, change, message):
    content = coco_content(TESTED)
    content[part][1] |= change
    with pytest.raises(UnskewError, match=message):
        select(write(root / "boxes.json", content))


def test_a_damaged_annotation_file_is_not_passed_over(root):
    exports.coco_custom(root, MADE)
    file = root / "annotations" / "custom_test.json"
    file.write_text(file.read_text()[:-40])
    with pytest.raises(UnskewError, match=r"custom_test\.json is not valid JSON"):
        select(root)


def test_images_in_an_unusual_place_can_be_named_and_unlisted_ones_are_named(root, tmp_path):
    write(root / "boxes.json", coco_content(TESTED))
    for shot in MADE[:9]:
        exports.picture(tmp_path / "far" / f"{shot.stem}.png")
    with pytest.raises(UnskewError, match="--read images=FOLDER"):
        assert select(root).images
    scenes = select(root, images=str(tmp_path / "far"))
    assert len(scenes.images) == 8
    assert left_out(scenes.rows.account)["no annotation file lists it"] == [str(tmp_path / "far" / "p8.png")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 0.5 0.5 0.1 0.1", "class 3 is none"),
        ("0 50 50 10 10", "not shares"),
        ("0 0.5 0.5 0.1 0.1 0.9", "has 6 numbers"),
    ],
)
def test_a_bad_yolo_line_is_named(root, line, message):
    exports.yolo_cvat(root, TESTED)
    write(root / "obj_test_data" / "p3.txt", f"\n{line}")
    with pytest.raises(UnskewError, match=rf"p3\.txt, line 2: .*{message}"):
        select(root)


def test_yolo_draws_on_the_displayed_image_and_an_unlabelled_one_is_empty(root):
    exports.yolo_cvat(root, TESTED)
    before, exif = boxes(select(root)), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (exports.HEIGHT, exports.WIDTH)).save(root / "obj_test_data" / "p0.png", exif=exif)
    (root / "obj_test_data" / "p7.txt").unlink()
    (root / "obj_test_data" / "p6.png").unlink()
    scenes = select(root)
    assert boxes(scenes) == [*before[:6], []]
    assert left_out(scenes.rows.account)["its image is not there"] == ["obj_test_data/p6.txt"]


def test_cvats_other_shapes_get_the_boxes_around_them(root):
    shapes = (
        '<box label="a" xtl="10" ytl="20" xbr="30" ybr="24" rotation="90"/><polygon label="a" points="1,2;9,3;4,8"/>'
        '<ellipse label="a" cx="20" cy="20" rx="5" ry="3"/><mask label="a" left="2" top="3" width="4" height="5"/>'
        '<points label="b" points="1,1"/>'
    )
    write(
        root / "a.xml", f'<annotations><image id="0" name="a.png" width="50" height="50">{shapes}</image></annotations>'
    )
    data = load_data(root)
    expected = [(18, 12, 22, 32), (1, 2, 9, 8), (15, 17, 25, 23), (2, 3, 6, 8)]
    assert np.allclose([each.box for each in data.scenes[0].objects], expected)
    assert ["points in a.png"] in left_out(data.account).values()


def test_label_studios_unfinished_rotated_and_disputed_tasks(root):
    tasks = exports.label_studio_tasks(TESTED[:3])
    tasks[1]["annotations"][0]["was_cancelled"] = True
    tasks[2]["annotations"][0]["result"][1]["value"] |= {"x": 50, "y": 25, "width": 25, "height": 25, "rotation": 90}
    data = load_data(write(root / "tasks.json", tasks))
    assert len(data) == 2 and np.allclose(data.scenes[1].objects[0].box, (48, 16, 64, 48))
    assert ["/data/upload/3/1a2b3c4d-p1.png"] in left_out(data.account).values()
    brief = [
        {"id": 1, "image": "p0.png", "annotation_id": 1, "label": [each | each["value"] for each in results[1:]]}
        for results in [tasks[0]["annotations"][0]["result"]]
    ]
    assert load_data(write(root / "brief.json", brief)).scenes[0].objects == data.scenes[0].objects
    tasks[0]["annotations"] += tasks[2]["annotations"]
    with pytest.raises(UnskewError, match="task 1: it has 2 different annotations"):
        load_data(write(root / "tasks.json", tasks))


def test_in_open_images_only_denied_labels_are_absent(root):
    exports.open_images(root, TESTED)
    rows = "ImageID,Source,LabelName,Confidence\np1,verification,/m/b,0\np2,verification,/m/k,1\n"
    write(root / "annotations" / "test-annotations-human-imagelabels.csv", rows)
    assert np.argwhere(select(root).truth.absent).tolist() == [[1, 2]]


def test_one_table_for_each_split_gives_the_splits(root, plain):
    write(root / "boxes.json", coco_content(MADE))
    for split, some in exports.by_split(MADE).items():
        exports.groups(root, some).rename(root / f"{split}.csv")
    assert figures(audit(root, detections(MADE))) == plain


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(root):
    exports.coco_custom(root, MADE)
    (root / "test2017" / "p1.png").rename(root / "train2017" / "p1.png")
    with pytest.raises(UnskewError, match=r"p1\.png does not exist"):
        assert select(root).images


def test_a_half_turned_image_with_no_recorded_size_takes_the_frame_that_is_named(root):
    exports.voc_size_zero(root, TESTED)
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.new("RGB", (160, 160)).save(root / "JPEGImages" / "p1.png", exif=exif)
    ((name, (x, y, width, height)),) = TESTED[1].objects
    assert boxes(select(root, boxes_on="stored"))[1] == [(name, [160 - x - width, 160 - y - height, 160 - x, 160 - y])]


def test_exports_without_boxes_are_not_taken_for_annotations(root):
    tasks = exports.label_studio_tasks(TESTED)
    for task in tasks:
        del task["annotations"][0]["result"][1:]
    write(root / "choices.json", tasks)
    write(root / "tags.xml", '<annotations><image id="0" name="a.png"><tag label="cat"/></image></annotations>')
    assert read_annotated(root) is None
