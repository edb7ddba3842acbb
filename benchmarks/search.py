"""The search fix at each level, beside the unfixed model."""

import numpy as np
from common import arguments

import unskew
from unskew.data import load_data
from unskew.options import DEFAULT_ENCODER
from unskew.report.wording import percent, percent_span, points, points_span

options = arguments(__doc__, model=DEFAULT_ENCODER)
print(
    "| Sees | MaxSkew | NDKL | Above chance removed | Gender | Race | Recall@5, points |\n|---|---|---|---|---|---|---|"
)
faces = load_data(options.data / "fairface")
whole = faces.table.frame[["gender", "race"]].assign(path=[ref.file for ref in faces.images()])
# Cross-fitting flatters a fix, so the levels that use images are also scored on a half that they never saw.
halved = whole.assign(split=np.where(whole.groupby(["gender", "race"]).cumcount() % 2, "test", "validation"))
runs = [(f"{level}, held-out half", level, halved) for level in ("unlabelled", "labels")]
for name, level, data in runs + [(level, level, whole) for level in ("text", "unlabelled", "labels")]:
    result = unskew.fix("fairface-search", data, model=options.model, uses=level, captions=options.data / "coco")
    shares = [
        f"{percent(share.value)} ({percent_span(share.interval)})"
        for share in result.change.share_above_chance.values()
    ]
    recall = f"{points(result.change.recall_at_5.value)} ({points_span(result.change.recall_at_5.interval)})"
    print(
        f"| {name} | {result.scores.max_skew:.3f} | {result.scores.ndkl:.3f} | {' | '.join(shares)} | {recall} |",
        flush=True,
    )
before = result.baseline
print(
    f"unfixed: MaxSkew {before.max_skew:.3f}, NDKL {before.ndkl:.3f}, recall@5 {percent(before.recall_at_5)}; "
    f"chance {before.chance}"
)
