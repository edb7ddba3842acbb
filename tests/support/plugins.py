"""The example plug-ins, and the same installed as a separate package."""

import runpy
import shutil
from pathlib import Path

from support import every_verb

EXAMPLES = Path(__file__).parents[2] / "examples"
SEARCH = every_verb.SEARCH | {"queries": ["a red car", "a blue sky", "a green tree", "a yellow bus"]}


def example(file, name):
    return runpy.run_path(str(EXAMPLES / f"own_{file}.py"), run_name=f"own_{file}")[name]


def install(folder, entry_points, name="their_package"):
    """Lay out a distribution as pip would, with the examples as its modules. Put `folder` on the path to find it."""
    shutil.copytree(EXAMPLES, folder / name, dirs_exist_ok=True)
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    return folder
