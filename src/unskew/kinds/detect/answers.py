"""The answers that the report on a detector's fix opens with."""

from unskew.kinds.detect.change import DetectChange
from unskew.kinds.detect.measures import DetectScores
from unskew.report.parts import Answer
from unskew.report.wording import number, points_span
from unskew.results import answers, objects
from unskew.results.base import FixResult

ERRORS = "false detections"


def of_fix(result: FixResult, before: DetectScores, after: DetectScores, change: DetectChange) -> list[Answer]:
    gain = ""
    if after.bias_vl_at_baseline_recall is not None:
        gain = answers.moved("BiasVL at equal recall", number(before.bias_vl), number(after.bias_vl_at_baseline_recall))
        gain += f" Chance alone gives about {number(before.noise_floor)}."
    prices = {
        f"Recall for {group.group}": moved for group, moved in zip(before.groups, change.group_recall, strict=True)
    }
    known = {name: moved for name, moved in (prices | {"Box AP": change.ap}).items() if moved}
    price = answers.price("Not measured")
    if known:
        dearest = min(known, key=lambda name: known[name].interval[0])
        among = "each group's recall" + " and box AP" * bool(change.ap)
        text = f"Of {among}, it could fall furthest: its 95% interval is {points_span(known[dearest].interval)} points."
        price = answers.rate_price(dearest, known[dearest], text)
    return result.fix_answers(gain, objects.remaining(after, ERRORS), price)
