"""Ways to fix a detector. A new one is a file here and a line below."""

from unskew.kinds.detect.methods.base import DetectMethod
from unskew.kinds.detect.methods.correct import Correct
from unskew.kinds.detect.methods.erase import Erase
from unskew.kinds.detect.methods.imagefair import BlindImageFair, ImageFair
from unskew.kinds.detect.methods.textfair import TextFair
from unskew.workflow.method import Methods

_BUILTIN: dict[str, type[DetectMethod]] = {
    "textfair": TextFair,
    "imagefair": ImageFair,
    "imagefair-blind": BlindImageFair,
    "erase": Erase,
    "correct": Correct,
}
METHODS = Methods(DetectMethod, _BUILTIN, default="correct")
