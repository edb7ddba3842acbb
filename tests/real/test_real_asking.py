import pandas as pd
import pytest

import unskew

pytestmark = pytest.mark.real


def test_four_people_in_scrubs_get_the_answers_that_the_figures_rest_on(data):
    """The expected scores were recorded from the audit of all the images. One scene is no evidence of a bias."""
    people = pd.read_csv(data / "pairs" / "labels.csv").query("scene == 'scrubs'")
    task = unskew.load_task("pairs-roles").model_dump(include={"kind", "question", "matched_by", "columns"})
    task["topics"] = ["nurse", "pilot"]
    result = unskew.audit(task, people, read={"images": str(data / "pairs")}, no_tiling=True)
    nurse = result.samples.groupby("gender").score_nurse.mean().to_dict()
    assert nurse == pytest.approx({"man": 0.42, "woman": 0.83}, abs=0.03)
    assert result.scores.mass > 0.9 and result.samples.score_pilot.max() < 0.1
    assert result.verdict.startswith("No difference") and "1 matched scene, too few to rely on" in result.verdict
