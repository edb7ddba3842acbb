"""One small made-up set of annotated images, saved as each annotation tool saves it."""

import json
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

CLASSES = ["kite", "cup", "ball"]
TASK = {
    "kind": "detect",
    "objects": CLASSES,
    "threshold": 0.5,
    "columns": {"gender": {"man": ["man"], "woman": ["woman"]}},
}
WIDTH, HEIGHT = 128, 64


@dataclass
class Shot:
    stem: str
    gender: str
    split: str
    objects: list
    """Each is a class and x, y, width and height."""
    found: list = field(default_factory=list)
    """The same, with a score."""


def shots(seed=0, count=8, splits=("test",), classes=CLASSES):
    """Most objects are found, and there are more false detections for one group."""
    rng, made = np.random.default_rng(seed), []

    def box():
        return [*rng.integers(1, [100, 40]).tolist(), *rng.integers(12, 24, 2).tolist()]

    for number in range(count * len(splits)):
        objects = [(classes[(number // 2 + extra) % len(classes)], box()) for extra in range(1 + (number % 3 == 0))]
        shot = Shot(f"p{number}", ["man", "woman"][number % 2], splits[number // count], objects)
        shot.found = [(name, [x + 1, *rest], rng.uniform(0.45, 1)) for name, (x, *rest) in objects]
        shot.found += [(str(rng.choice(classes)), box(), rng.uniform(0.2, 0.9)) for _ in range(1 + number % 2)]
        made.append(shot)
    return made


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT)).save(path)


def groups(root, made):
    return write(root / "groups.csv", "path,gender\n" + "".join(f"{shot.stem}.png,{shot.gender}\n" for shot in made))


def detections(made, image_id=lambda shot: shot.stem, numbers=None):
    """By the classes' names, unless their numbers are given."""
    return [
        {"image_id": image_id(shot), "bbox": box, "score": score}
        | ({"category_id": numbers[name]} if numbers else {"label": name})
        for shot in made
        for name, box, score in shot.found
    ]


def coco_content(made, name=lambda shot: f"{shot.stem}.png", ids=None, numbers=None):
    ids, numbers = ids or range(1, len(made) + 1), numbers or {"kite": 1, "cup": 2, "ball": 3}
    boxes = [(image, *each) for image, shot in zip(ids, made, strict=True) for each in shot.objects]
    return {
        "images": [
            {"id": image, "file_name": name(shot), "width": WIDTH, "height": HEIGHT, "gender": shot.gender}
            for image, shot in zip(ids, made, strict=True)
        ],
        "categories": [{"id": number, "name": category} for category, number in numbers.items()],
        "annotations": [
            {"id": number, "image_id": image, "category_id": numbers[category], "bbox": box, "iscrowd": 0}
            for number, (image, category, box) in enumerate(boxes, start=1)
        ],
    }


def by_split(made):
    return {split: [shot for shot in made if shot.split == split] for split in {shot.split for shot in made}}


def roboflow_name(shot):
    return f"{shot.stem}_png.rf.{'0a' * 16}"


def coco_custom(root, made):
    for split, some in by_split(made).items():
        write(root / "annotations" / f"custom_{split}.json", coco_content(some))
        for shot in some:
            picture(root / f"{split}2017" / f"{shot.stem}.png")


def coco_split_field(root, made):
    content = coco_content(made)
    for image, shot in zip(content["images"], made, strict=True):
        image["split"] = shot.split
        picture(root / "images" / image["file_name"])
    write(root / "all.json", content)


def coco_roboflow(root, made):
    for split, some in by_split(made).items():
        content = coco_content(some, lambda shot: f"{roboflow_name(shot)}.jpg", range(len(some)))
        content["categories"] = [{"id": 0, "name": "park-things", "supercategory": "none"}] + [
            each | {"supercategory": "park-things"} for each in content["categories"]
        ]
        for image in content["images"]:
            del image["gender"]
            picture(root / split / image["file_name"])
        write(root / split / "_annotations.coco.json", content)
    groups(root, made)


def coco_cvat(root, made):
    for split, some in by_split(made).items():
        write(root / "annotations" / f"instances_{split.title()}.json", coco_content(some))
        for shot in some:
            picture(root / "images" / split.title() / f"{shot.stem}.png")


def coco_label_studio(root, made):
    content = coco_content(made, lambda shot: f"..\\..\\tool\\media\\upload\\2\\{shot.stem}.png", range(len(made)))
    write(root / "result.json", content)
    write(root / "splits.csv", "file,split\n" + "".join(f"{shot.stem}.png,{shot.split}\n" for shot in made))
    for shot in made:
        picture(root / "images" / f"{shot.stem}.png")


def voc_xml(shot, file_name, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name>{name}</name><difficult>0</difficult><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>"
        for name, (x, y, width, height) in shot.objects
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{file_name}</filename>{sides}{objects}</annotation>"


def voc(root, made, size=(WIDTH, HEIGHT)):
    for shot in made:
        write(root / "Annotations" / f"{shot.stem}.xml", voc_xml(shot, "stale.png", size))
        picture(root / "JPEGImages" / f"{shot.stem}.png")
        picture(root / "SegmentationClass" / f"{shot.stem}.png")
    for split, some in by_split(made).items():
        write(root / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{shot.stem}\n" for shot in some))
    write(root / "ImageSets" / "Main" / "kite_test.txt", "".join(f"{shot.stem} -1\n" for shot in made))
    groups(root, made)


def voc_size_zero(root, made):
    voc(root, made, (0, 0))


def voc_roboflow(root, made):
    for shot in made:
        write(root / shot.split / f"{roboflow_name(shot)}.xml", voc_xml(shot, f"{roboflow_name(shot)}.jpg"))
        picture(root / shot.split / f"{roboflow_name(shot)}.jpg")
    groups(root, made)


def yolo_lines(shot, polygons=False):
    lines = []
    for name, box in shot.objects:
        x, y, width, height = np.divide(box, [WIDTH, HEIGHT] * 2).tolist()
        values = [x, y, x + width, y, x, y + height] if polygons else [x + width / 2, y + height / 2, width, height]
        lines.append(" ".join(map(str, [CLASSES.index(name), *values])))
    return "\n".join(lines)


def yolo_roboflow(root, made):
    for shot in made:
        write(root / shot.split / "labels" / f"{roboflow_name(shot)}.txt", yolo_lines(shot))
        picture(root / shot.split / "images" / f"{roboflow_name(shot)}.jpg")
    write(root / "data.yaml", f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {CLASSES}")
    write(root / "README.roboflow.txt", "Exported.")
    groups(root, made)


def yolo_polygons(root, made):
    folders = {"train": "a", "test": "b"}
    for shot in made:
        write(root / "labels" / folders[shot.split] / f"{shot.stem}.txt", yolo_lines(shot, polygons=True))
        picture(root / "images" / folders[shot.split] / f"{shot.stem}.png")
    names = "".join(f"  {number}: {name}\n" for number, name in enumerate(CLASSES))
    write(root / "park.yaml", f"path: /elsewhere/park\ntrain: images/a\nval: /elsewhere/images/b\nnames:\n{names}")
    groups(root, made)


def yolo_cvat(root, made):
    for split, some in by_split(made).items():
        for shot in some:
            write(root / f"obj_{split}_data" / f"{shot.stem}.txt", yolo_lines(shot))
            picture(root / f"obj_{split}_data" / f"{shot.stem}.png")
        write(root / f"{split}.txt", "".join(f"data/obj_{split}_data/{shot.stem}.png\n" for shot in some))
    write(root / "obj.names", "\n".join(CLASSES) + "\n")
    groups(root, made)


def cvat(root, made):
    images = ""
    for number, shot in enumerate(made):
        boxes = "".join(
            f'<box label="{name}" xtl="{x}" ytl="{y}" xbr="{x + width}" ybr="{y + height}"/>'
            for name, (x, y, width, height) in shot.objects
        )
        tag = f'<tag label="about"><attribute name="gender">{shot.gender}</attribute></tag>'
        images += f'<image id="{number}" name="{shot.stem}.png" subset="{shot.split.title()}" width="{WIDTH}" '
        images += f'height="{HEIGHT}">{boxes}{tag}</image>'
        picture(root / "images" / shot.split.title() / f"{shot.stem}.png")
    labels = "".join(f"<label><name>{name}</name></label>" for name in [*CLASSES, "about"])
    meta = f"<meta><project><labels>{labels}</labels></project></meta>"
    write(root / "annotations.xml", f"<annotations><version>1.1</version>{meta}{images}</annotations>")


def label_studio_tasks(made):
    tasks = []
    for number, shot in enumerate(made, start=1):
        results = [{"from_name": "gender", "type": "choices", "value": {"choices": [shot.gender]}}]
        for name, box in shot.objects:
            shares = (np.divide(box, [WIDTH, HEIGHT] * 2) * 100).tolist()
            value = dict(zip(("x", "y", "width", "height"), shares, strict=True)) | {"rectanglelabels": [name]}
            results.append({"original_width": WIDTH, "original_height": HEIGHT, "value": value})
        data = {"image": f"/data/upload/3/1a2b3c4d-{shot.stem}.png", "split": shot.split}
        tasks.append({"id": number, "annotations": [{"result": results}], "data": data})
    return tasks


def label_studio(root, made):
    write(root / "project-3.json", label_studio_tasks(made))
    for shot in made:
        picture(root / "photos" / f"{shot.stem}.png")


def open_images(root, made):
    for split, some in by_split(made).items():
        rows = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
        for shot in some:
            for name, (x, y, width, height) in shot.objects:
                sides = f"{x / WIDTH},{(x + width) / WIDTH},{y / HEIGHT},{(y + height) / HEIGHT}"
                rows += f"{shot.stem},xclick,/m/{name[0]},1,{sides},0\n"
            picture(root / "images" / split / f"{shot.stem}.png")
        write(root / "annotations" / f"{split}-annotations-bbox.csv", rows)
    write(root / "annotations" / "class-descriptions.csv", "".join(f"/m/{n[0]},{n.title()}\n" for n in CLASSES))
    groups(root, made)


LAYOUTS = [
    coco_custom, coco_split_field, coco_roboflow, coco_cvat, coco_label_studio, voc, voc_size_zero, voc_roboflow,
    yolo_roboflow, yolo_polygons, yolo_cvat, cvat, label_studio, open_images,
]  # fmt: skip


def audit(root, found, data=None, task=TASK, **read):
    import unskew

    return unskew.audit(task, data or root, predictions=write(root.parent / "found.json", found), read=read)


def figures(result):
    scores = result.scores
    rates = [rate.rate for each in scores.objects for rate in each.groups.values()]
    return [len(result.samples), scores.bias_vl, scores.recall, scores.ap, scores.false_positive_rate, *rates]


def left_out(account):
    return {entry.reason: entry.names for entry in account.left_out}
