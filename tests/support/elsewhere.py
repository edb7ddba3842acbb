"""Running exported models in a Python that has the same libraries, and no unskew."""

import json
import subprocess
import sys

_START = """
import importlib.util, json, runpy, sys
sys.path += json.loads(sys.argv[1])
assert importlib.util.find_spec("unskew") is None
given = json.loads(sys.argv[2])
"""


def run_without_unskew(script, **given):
    """`script` finds the keywords in `given`, and leaves its findings in `answer`."""
    # -S skips the .pth file through which an editable install is found.
    command = [sys.executable, "-I", "-S", "-c", f"{_START}{script}\nprint(json.dumps(answer))"]
    arguments = (
        json.dumps([path for path in sys.path if path.endswith("site-packages")]),
        json.dumps(given, default=str),
    )
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def exported_scores(folders, paths):
    """For each exported classifier, images × classes."""
    script = """
from PIL import Image
images = [Image.open(path).convert("RGB") for path in given["paths"]]
answer = [runpy.run_path(folder + "/example.py")["scores"](images).tolist() for folder in given["folders"]]
"""
    return run_without_unskew(script, folders=folders, paths=paths)
