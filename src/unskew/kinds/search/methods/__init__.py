"""Ways to fix a search. A new one is a file here and a line below."""

from unskew.kinds.search.methods.base import SearchMethod
from unskew.kinds.search.methods.project import Project
from unskew.workflow.method import Methods

METHODS = Methods(SearchMethod, {"project": Project}, default="project")
