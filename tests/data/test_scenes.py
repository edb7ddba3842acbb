import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as codec
from support import detectors

from unskew import UnskewError, load_task
from unskew.data import load_data
from unskew.data.captions import groups_from_captions
from unskew.data.images import ImageRef
from unskew.data.scenes import Annotation, Scene
from unskew.kinds.detect.samples import Scenes
from unskew.workflow.run import Run


def select(data, **changes):
    task = load_task(detectors.TASK | changes)
    return Scenes.select(task, load_data(data, task), Run())


def edit(coco, change, name="instances"):
    content = json.loads((path := coco / "annotations" / f"{name}_val2017.json").read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_captions_give_groups_by_whole_words():
    captions = [["A MAN's hat"], ["a snowman"], ["a woman", "two men"], [], ["a young  lady."], ["Women."]]
    words = [["man", "men"], ["woman", "women", "young lady"]]
    assert groups_from_captions(captions, words).tolist() == [0, -1, -2, -3, 1, 1]


def test_coco_counts_what_it_leaves_out(coco):
    scenes = select(coco)
    assert np.bincount(scenes.groups).tolist() == [6, 6]
    assert sorted(scenes.left_out.values()) == [1, 1]
    named = {name for entry in scenes.rows.account.left_out for name in entry.names}
    assert named == {"val2017/000000000007.jpg", "val2017/000000000014.jpg", "toothbrush"}
    assert scenes.objects.scored_names == ["dog", "car", "kite"]
    assert (select(coco / "annotations" / "instances_val2017.json").truth.present == scenes.truth.present).all()


def test_a_column_beats_captions_and_may_have_many_groups(coco):
    rows = "".join(f"{image:012}.jpg;{'abc'[image % 3] if image > 2 else ''}\n" for image in range(1, 15))
    (coco / "groups.csv").write_text("File_Name;Age\n" + rows)
    scenes = select(coco, columns={"age": {"a": [], "b": [], "c": []}})
    assert scenes.groups.tolist() == [image % 3 for image in range(3, 15)]
    (coco / "groups.csv").write_text("File_Name;Age\n" + rows + "000000000003.jpg;b\n")
    with pytest.raises(UnskewError, match="'a / b'"):
        select(coco, columns={"age": {"a": [], "b": [], "c": []}})


def test_the_frequency_rule_and_unannotated_objects(coco):
    every = select(coco, objects=[])
    counts = every.truth.present.sum(axis=0)
    kept = select(coco, objects=[], min_count=int(counts.min())).objects.scored_names
    assert kept == [
        name for name, count in zip(every.objects.scored_names, counts, strict=True) if count > counts.min()
    ]
    with pytest.raises(UnskewError, match=r"does not annotate 'dogs'.*Did you mean 'dog'"):
        select(coco, objects=["dogs"])


def test_in_lvis_only_verified_negatives_are_absent(coco):
    present = select(coco).truth.present

    def as_lvis(content):
        for image in content["images"]:
            image |= {"coco_url": f"http://example.org/val2017/{image.pop('file_name')}", "neg_category_ids": [3]}

    edit(coco, as_lvis)
    scenes = select(coco)
    assert (scenes.truth.absent == (~present & [False, True, False])).all()
    assert len(scenes.images) == 12


def test_train_and_val_files_become_splits_only_if_their_images_exist(coco):
    content = (coco / "annotations" / "instances_val2017.json").read_text()
    (coco / "annotations" / "instances_train2017.json").write_text(content)
    assert load_data(coco).splits is None
    (coco / "train2017").symlink_to(coco / "val2017")
    data = load_data(coco)
    assert {image.name[:3] for image in data.split("test").images()} == {"val"}
    assert {image.name[:5] for image in data.for_fitting().images()} == {"train"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["annotations"][0].pop("bbox"), "'bbox' is missing"),
        (lambda content: content["annotations"][0].update(image_id=999), "annotation 1 names"),
        (lambda content: content["images"][0].update(width=200), "is annotated as 200 × 48"),
    ],
)
def test_bad_annotations_are_named(coco, change, message):
    edit(coco, change)
    with pytest.raises(UnskewError, match=message):
        assert select(coco).upright


def test_voc_with_a_table_of_captions(tmp_path):
    (tmp_path / "Annotations").mkdir()
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>6</ymax></bndbox>"
    person = f"<object><name>person</name>{box}<part><name>hand</name>{box}</part></object>"
    plant = f"<object><name>pottedplant</name><difficult>1</difficult>{box}</object>"
    for name, objects in {"a": person + plant, "b": person, "c": plant}.items():
        size = "<size><width>9</width><height>8</height></size>"
        (tmp_path / "Annotations" / f"{name}.xml").write_text(
            f"<annotation><filename>{name}.jpg</filename>{size}{objects}</annotation>"
        )
    (tmp_path / "captions.csv").write_text(
        'image,caption\na.jpg,"Two boys, running"\nb.jpg,A plane\nb.jpg,A girl\nc.jpg,A man\n'
    )
    task = load_task("pascal-gender")
    scenes = Scenes.select(task, load_data(tmp_path, task), Run())
    column = scenes.objects.scored_names.index("potted plant")
    assert (scenes.groups.tolist(), scenes.left_out) == ([0, 1], {"no person is annotated": 1})
    assert (scenes.truth.present[:, column].tolist(), scenes.truth.absent[:, column].tolist()) == (
        [False] * 2,
        [False, True],
    )
    assert scenes.rows.scenes[0].objects[0].box == (0, 1, 5, 6)


POLYGON = [[3.0, 2.0, 20.0, 4.0, 9.0, 15.0]]
PIXELS = codec.decode(codec.merge(codec.frPyObjects(POLYGON, 20, 30)))
RUNS = np.diff([0, *np.flatnonzero(np.diff(PIXELS.flatten("F"))) + 1, PIXELS.size]).tolist()


@pytest.mark.parametrize(
    "segmentation",
    [
        POLYGON,
        {"size": [20, 30], "counts": RUNS},
        {"size": [20, 30], "counts": codec.encode(PIXELS)["counts"].decode()},
    ],
)
def test_every_form_of_mask_equals_pycocotools(segmentation):
    scene = Scene(
        1,
        30,
        20,
        [Annotation("person", (0, 0, 1, 1), True, segmentation=segmentation), Annotation("dog", (0, 0, 9, 9))],
    )
    assert ((np.asarray(scene.mask("person", (30, 20))) > 0) == PIXELS).all()
    assert scene.mask("dog", (60, 40)).getbbox() == (0, 0, 18, 18)


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_and_masks_turn_with_the_image(orientation, form):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS * 255).save(buffer, form, exif=exif)
    image, box = ImageRef("a", buffer.getvalue()), Image.fromarray(PIXELS).getbbox()
    # The size of a quarter turn shows that the boxes are on the stored pixels, whatever is assumed.
    assumed = "displayed" if orientation > 4 else "stored"
    scene = Scene(1, 30, 20, [Annotation("person", box, segmentation=POLYGON)]).upright(image, assumed)
    shown = image.open().convert("L")
    assert scene.objects[0].box == shown.getbbox() != box
    assert scene.mask("person", shown.size).tobytes() == shown.tobytes()
    as_shown = Scene(1, *shown.size, [Annotation("person", box)])
    assert as_shown.upright(image) == as_shown


def turn(coco, image, orientation):
    path, exif = coco / "val2017" / f"{image:012}.jpg", Image.Exif()
    exif[0x0112] = orientation
    Image.open(path).save(path, exif=exif)


def test_a_half_turn_needs_the_user_or_another_turned_image_to_say_how_it_was_annotated(coco):
    left, top, right, bottom = drawn = select(coco).upright[1].objects[0].box
    half_turned = 64 - right, 48 - bottom, 64 - left, 48 - top
    turn(coco, 2, 3)
    with pytest.raises(UnskewError, match=r"000000000002.jpg is turned .* boxes_on=stored"):
        assert select(coco).upright
    assert select(coco, read={"boxes_on": "displayed"}).upright[1].objects[0].box == drawn
    assert select(coco, read={"boxes_on": "stored"}).upright[1].objects[0].box == half_turned
    turn(coco, 7, 6)  # an image that has no group, and whose size shows that the tool ignored EXIF
    scenes = select(coco)
    assert scenes.take(np.array([1])).upright[0].objects[0].box == half_turned
    assert any("drawn on the stored image" in remark for remark in scenes.rows.account.remarks)
