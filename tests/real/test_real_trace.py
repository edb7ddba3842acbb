import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.answerers import Upstream
from support.nnsight_loop import AnswererLoop, sites_of

import unskew
from unskew.models.answerers.base import DEFAULT_ANSWERER

pytestmark = pytest.mark.real


def test_smolvlms_effects_are_nnsights(data):
    paths = [str(data / "pairs" / "images" / f"airplane-white-{gender}.jpg") for gender in ("man", "woman")]
    pair = pd.DataFrame({"path": paths, "scene": "airplane", "gender": ["man", "woman"], "race": "white"})
    task = unskew.load_task("pairs-roles").model_copy(update={"topics": ["nurse"]})
    result = unskew.trace(task, pair, component="language-text", no_tiling=True, precision="float32")
    (question,), row = result.provenance.prompts, result.scores.effects[3]
    cases = [
        [[(Image.open(path), question) for path in both]] for both in zip(paths, result.samples.stand_in, strict=True)
    ]
    loop = AnswererLoop(Upstream(DEFAULT_ANSWERER, do_image_splitting=False))
    total, (expected,) = loop.effects(cases, [0, 1], sites_of([row]))
    np.testing.assert_allclose([result.scores.total, row.direct, row.indirect], [total, *expected], atol=1e-3)
    assert total > 0.05
