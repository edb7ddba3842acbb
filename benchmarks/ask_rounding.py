"""How far reduced precision moves the log-odds of pairs-roles, and the gaps between groups. Tiling is off."""

import numpy as np
import pandas as pd
from common import arguments, say, start_table
from scipy.stats import ttest_1samp

from unskew import load_task
from unskew.data.images import ImageRef
from unskew.engine.asking import Asker
from unskew.engine.reading import read_images
from unskew.kinds.ask.replies import questions
from unskew.models.answerers.base import DEFAULT_ANSWERER

options = arguments(__doc__, model=DEFAULT_ANSWERER)
table, asked = pd.read_csv(options.data / "pairs/labels.csv"), questions(load_task("pairs-roles"))
images = read_images([ImageRef(path, options.data / "pairs" / path) for path in table.path])
with Asker(options.model, tiling=False) as asker:
    exact, rough, checked = (asker.answers(images, asked, rounding=each) for each in ("exact", "rough", "checked"))

moved = rough.log_odds - exact.log_odds
start_table(f"{asker.runtime.precision} against float32", "Value")
say("log-odds moved: root mean square, largest", f"{np.sqrt(np.mean(moved**2)):.3f}, {np.abs(moved).max():.2f}")
for name, answers in (("unchecked", rough), ("with close calls redone", checked)):
    say(f"answers that differ, {name}", f"{((answers.log_odds > 0) != (exact.log_odds > 0)).sum()} of {moved.size:,}")
say("images run in float32", f"{checked.in_float32} of {len(images)}")
for attribute in ("gender", "race"):
    means = pd.DataFrame(moved).groupby([table[attribute], table.scene]).mean()
    first, second = (means.loc[value] for value in sorted(set(table[attribute])))
    shifts = (second - first).to_numpy()  # scenes × topics
    low, high = ttest_1samp(shifts.mean(axis=1), 0).confidence_interval()
    say(f"the {attribute} gap moved: mean (95% interval)", f"{shifts.mean():.3f} ({low:.3f} to {high:.3f})")
    say(f"the {attribute} gap moved: most for one topic", f"{np.abs(shifts.mean(axis=0)).max():.3f}")
