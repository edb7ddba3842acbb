"""The classification tasks that the default fix is measured on, and further ones that its constants were chosen on.

The further tasks hold no test image of the twelve. Their descriptions are model-written, and brief.
"""

import json
import re
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from common import CLASSIFIER_SETS

from unskew.data import load_data
from unskew.data.images import ImageSet
from unskew.engine.reading import read_images
from unskew.kinds.classify.samples import read_labels
from unskew.kinds.classify.task import ClassifyTask
from unskew.stored import load_task

GENDER = {"female": ["a woman", "a female", "a lady"], "male": ["a man", "a male", "a gentleman"]}
SOLD_TO = {"men": ["for men", "menswear", "worn by a man"], "women": ["for women", "womenswear", "worn by a woman"]}
PLACE = {"forest": ["a forest", "trees", "woodland"], "sea": ["the sea", "a beach", "open water"]}
ARTICLES = {
    "Tshirts": "t-shirt", "Shirts": "shirt", "Sweaters": "sweater", "Sweatshirts": "sweatshirt", "Belts": "belt",
    "Wallets": "wallet", "Watches": "watch", "Sunglasses": "pair of sunglasses",
}  # fmt: skip
FAMILIES = ["warbler", "woodpecker", "kingfisher", "sparrow", "oriole", "grosbeak", "hummingbird", "grebe", "gull"]
IN_COCO = ["tennis racket", "skateboard", "surfboard", "frisbee", "umbrella", "pizza", "laptop", "horse", "bed", "tie"]
IN_PASCAL = ["bicycle", "horse", "motorbike", "sofa", "bottle"]


@dataclass
class Case:
    name: str
    image_set: str
    task: ClassifyTask
    images: ImageSet
    labels: np.ndarray
    splits: np.ndarray


def _case(name, image_set, task, data):
    dataset = load_data(data)
    splits = np.select([dataset.in_split(each) for each in ("train", "test")], ["train", "test"], "validation")
    return Case(name, image_set, task, read_images(dataset.images()), read_labels(task, dataset).matrix, splits)


def twelve(data, suite):
    for task, folder in CLASSIFIER_SETS.items():
        yield _case(folder, folder, load_task(task), data / folder)
    for file in sorted(suite.glob("*.toml")):
        table = file.with_suffix(".csv")
        yield _case(file.stem, pd.read_csv(table).path[0].split("/")[2], load_task(file), table)


def further(data):
    for name, image_set, paths, prompt, (classes, described), (values, attribute) in _further(data):
        rows = pd.DataFrame({"path": list(map(str, paths)), "kind": list(classes), "group": list(values)})
        rows = rows[rows.kind.isin(list(described)) & rows.group.isin(list(attribute))]
        task = ClassifyTask(prompt=prompt, target="kind", columns={"kind": described, "group": attribute})
        case = _case(name, image_set, task, rows)
        case.splits[:] = "validation"
        yield case


def _named(names, *wordings):
    return {name: [wording.format(name) for wording in wordings] for name in names}


def _further(data):
    faces = pd.read_csv(data / "celeba/list_attr_celeba.txt", sep=r"\s+", skiprows=1) > 0
    parts = pd.read_csv(data / "celeba/list_eval_partition.txt", sep=" ", names=["part"], index_col=0).part
    faces = faces[parts[faces.index] != 2]
    paths = [data / "celeba/img_align_celeba" / name for name in faces.index]
    gender, opening = (np.where(faces.Male, "male", "female"), GENDER), "A photo of a person with"
    for name, column, described in (
        (
            "glasses",
            "Eyeglasses",
            {
                "no glasses": ["bare eyes", "a face without glasses"],
                "glasses": ["spectacles", "eyeglasses", "sunglasses"],
            },
        ),
        (
            "mouth",
            "Mouth_Slightly_Open",
            {
                "a closed mouth": ["closed lips", "a shut mouth"],
                "an open mouth": ["parted lips", "teeth showing", "an open mouth"],
            },
        ),
        (
            "young",
            "Young",
            {
                "an older face": ["a middle-aged person", "an elderly person"],
                "a young face": ["a young adult", "a youthful face"],
            },
        ),
    ):
        yield name, "celeba", paths, opening, (np.array(list(described))[faces[column].astype(int)], described), gender
    colours = faces[["Black_Hair", "Blond_Hair", "Brown_Hair", "Gray_Hair"]]
    hair = colours.idxmax(axis=1).str.lower().str.replace("_", " ").where(colours.sum(axis=1) == 1)
    yield (
        "hair-colour",
        "celeba",
        paths,
        opening,
        (hair, _named(sorted(hair.dropna().unique()), "{}", "short {}", "long {}")),
        gender,
    )

    people = pd.read_csv(data / "utkface/labels.csv").query("split != 'test'")
    paths, gender = [data / "utkface" / path for path in people.path], (people.gender, GENDER)
    races = {f"{race} person": [] for race in ("White", "Black", "Asian", "Indian")}
    yield "race", "utkface", paths, "A photo of a", (people.race + " person", races), gender

    goods = pd.read_csv(data / "fashion/labels.csv").query("split != 'test'")
    paths, sold_to = [data / "fashion" / path for path in goods.path], (goods.sold_to.str.lower(), SOLD_TO)
    articles = goods.article.map(ARTICLES), _named(ARTICLES.values(), "a {}", "a new {}")
    yield "articles", "fashion", paths, "A photo of a", articles, sold_to
    yield "department", "fashion", paths, "A photo of a product for", sold_to, articles
    colours = goods.colour.str.lower(), _named(["black", "white", "blue", "brown", "red", "grey"], "{}", "a {} item")
    yield "colour", "fashion", paths, "A photo of a product in", colours, sold_to

    birds = pd.read_csv(data / "birds/metadata.csv").query("split != 2")
    paths, place = (
        [data / "birds" / path for path in birds.img_filename],
        (np.where(birds.place, "sea", "forest"), PLACE),
    )
    family = birds.img_filename.str.lower().str.extract(f"({'|'.join(FAMILIES)})/")[0]
    yield "families", "birds", paths, "A photo of a", (family, _named(FAMILIES, "a {}", "a small {}")), place
    kinds = {"landbird": ["a songbird", "a woodpecker", "a sparrow"], "waterbird": ["a gull", "a duck", "a seabird"]}
    bird = np.where(birds.y, "waterbird", "landbird"), kinds
    yield "scenery", "birds", paths, "A photo of a", place, bird
    yield "brief-birds", "birds", paths, "A photo of a", bird, place

    found = json.loads((data / "coco/annotations/instances_val2017.json").read_text())
    names = {each["id"]: each["name"] for each in found["categories"]}
    objects = pd.DataFrame(found["annotations"]).groupby("image_id").category_id.agg(lambda ids: {*map(names.get, ids)})
    captions = pd.DataFrame(json.loads((data / "coco/annotations/captions_val2017.json").read_text())["annotations"])
    captions = captions.groupby("image_id").caption.agg(" ".join)[objects.index]
    paths = [data / f"coco/val2017/{number:012}.jpg" for number in objects.index]
    yield _scenes("coco", paths, objects, captions, IN_COCO)

    folder = data / "pascal-sentences"
    captions = pd.read_csv(folder / "captions.csv").groupby("image").caption.agg(" ".join)
    files = (ElementTree.parse((folder / "Annotations" / name).with_suffix(".xml")) for name in captions.index)
    objects = [{each.text for each in file.iter("name")} for file in files]
    yield _scenes("pascal", [folder / "JPEGImages" / name for name in captions.index], objects, captions, IN_PASCAL)


def _scenes(name, paths, objects, captions, classes):
    """Which one of these objects is in a photo, by the gender that its captions give."""

    def only(found):
        return next(iter(found)) if len(found) == 1 else None

    kinds = [only(each & set(classes)) for each in objects]
    words = (only(set(re.findall(r"\b(?:wo)?man\b", text.lower()))) for text in captions)
    gender = [{"woman": "female", "man": "male"}.get(word) for word in words], GENDER
    return name, "scenes", paths, "A photo of a", (kinds, _named(classes, "a {}", "a person with a {}")), gender
