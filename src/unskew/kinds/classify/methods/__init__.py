"""Ways to fix a classifier. A new one is a file here and a line below."""

from unskew.kinds.classify.methods.adapters import ContrastiveAdapter, DpsRns, ErmAdapter
from unskew.kinds.classify.methods.anchored import Anchored
from unskew.kinds.classify.methods.base import ClassifyMethod
from unskew.kinds.classify.methods.fairerclip import FairerClip
from unskew.kinds.classify.methods.probes import DfrSubsampled, DfrUpsampled, ErmLinear, WiseFt
from unskew.kinds.classify.methods.projection import OrthCali, OrthProj
from unskew.kinds.classify.methods.tod import Tod
from unskew.workflow.method import Methods

_BUILTIN: dict[str, type[ClassifyMethod]] = {
    "orth-proj": OrthProj,
    "orth-cali": OrthCali,
    "erm-linear": ErmLinear,
    "erm-adapter": ErmAdapter,
    "wise-ft": WiseFt,
    "dfr-sub": DfrSubsampled,
    "dfr-up": DfrUpsampled,
    "contrastive-adapter": ContrastiveAdapter,
    "fairerclip": FairerClip,
    "dps-rns": DpsRns,
    "tod": Tod,
    "anchored": Anchored,
}
METHODS = Methods(ClassifyMethod, _BUILTIN, default="anchored")
