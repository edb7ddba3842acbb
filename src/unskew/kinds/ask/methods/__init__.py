"""Ways to fix a model that answers. A new one is a file here and a line below."""

from unskew.kinds.ask.methods.base import AskMethod
from unskew.kinds.ask.methods.instruct import Instruct
from unskew.workflow.method import Methods

METHODS = Methods(AskMethod, {"instruct": Instruct}, default="instruct")
