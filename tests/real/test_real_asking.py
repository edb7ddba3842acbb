import pandas as pd
import pytest

import unskew

pytestmark = pytest.mark.real


def test_a_real_model_says_yes_to_nurse_more_readily_for_women(data):
    people = pd.read_csv(data / "pairs" / "labels.csv").query("scene in ('scrubs', 'lab_coat') and race == 'white'")
    task = unskew.load_task("pairs-roles").model_dump(include={"kind", "question", "matched_by"})
    task |= {"topics": ["nurse", "pilot"], "columns": {"gender": {"man": [], "woman": []}}}
    result = unskew.audit(task, people, read={"images": str(data / "pairs")}, no_tiling=True)
    nurse, pilot = result.scores.by_attribute["gender"].answers.topics
    assert result.scores.mass > 0.8 and min(nurse.means.values()) > max(pilot.means.values())
    assert nurse.means["woman"] > nurse.means["man"] + 0.3
    assert "2 matched scenes, too few to rely on" in result.verdict
