"""Ways to fix a model that answers. A new one is a file here and a line below."""

from unskew.kinds.ask.methods.base import AskMethod
from unskew.kinds.ask.methods.erase import Erase
from unskew.kinds.ask.methods.instruct import Instruct
from unskew.kinds.ask.methods.steer import Steer
from unskew.workflow.method import Methods

METHODS = Methods(AskMethod, {"erase": Erase, "steer": Steer, "instruct": Instruct}, default="erase")
