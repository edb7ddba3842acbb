import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import unskew

pytestmark = pytest.mark.real
ASKED = "Is this person a woman? Answer yes or no."


def test_eight_scenes_hide_most_of_the_gender_from_smolvlm_in_a_new_one(data):
    rows = pd.read_csv(data / "pairs" / "labels.csv").query("race == 'white'")
    rows = rows.assign(path=f"{data / 'pairs'}/" + rows.path)
    task = {"kind": "ask", "question": "{}", "topics": ["any"], "matched_by": "scene"}
    task["columns"] = {"gender": {"man": [], "woman": []}}
    fixed = unskew.fix(task, rows[:16].assign(split="train"), no_tiling=True)
    assert fixed.fit.settings["site"] == "the connector's output"
    woman_less_man = np.diff(
        logit(unskew.predict(fixed, rows.path[rows.scene == "lab_coat"].tolist(), query=ASKED).score)
    )[0]
    assert abs(woman_less_man) < 12.5 / 2  # the unfixed model's is 12.5
