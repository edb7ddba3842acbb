"""Plug-ins that a separate package installs, named on the command line."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import tomlkit
from support import detectors, plugins

import unskew

ENTRY_POINTS = """
[unskew.methods]
group-means = their_package.own_method:GroupMeans
halved = their_package.halved:Halved
[unskew.measures]
balanced = their_package.own_measure:balanced_accuracy
alarms = their_package.own_measure:false_alarms
[unskew.models]
colours = their_package.own_encoder:Colours
quarters = their_package.own_detector:Quarters
"""
HALVED = """
import unskew

class Halving(unskew.QueryMap):
    def __call__(self, queries, embeddings):
        return embeddings * [0.5, 1, 1]

class Halved(unskew.SearchMethod):
    def fit(self, evidence):
        return unskew.Fit(Halving({}))

    @classmethod
    def restore(cls, arrays, settings, model):
        return Halving(arrays, settings)
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    folder = plugins.install(tmp_path / "site", ENTRY_POINTS)
    (folder / "their_package" / "halved.py").write_text(HALVED)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(tmp_path)
    yield folder
    for name in [name for name in sys.modules if name.startswith("their_package")]:
        del sys.modules[name]


def test_each_is_named_on_the_command_line_and_its_fix_opens_in_a_new_process(site, command, task, table, coco):
    for name, content in {"search": plugins.SEARCH, "detect": detectors.TASK}.items():
        (site.parent / f"{name}.toml").write_text(tomlkit.dumps(content))
    for output, (file, data, more) in {
        "classify": (task, table, "--model colours --method group-means --measure balanced"),
        "search": ("search.toml", table, "--model colours --method halved"),
        "detect": ("detect.toml", coco, "--model quarters --measure alarms"),
    }.items():
        status, printed = command("fix", file, "--data", data, "-o", output, *more.split())
        assert status == 0, printed
    saved = json.loads((site.parent / "classify" / "result.json").read_text())
    assert (saved["provenance"]["method"], saved["measures"][0]["measure"]) == ("group-means", "balanced")

    images, calls = str(coco / "val2017"), {"classify": {}, "search": {"query": "red"}, "detect": {}}
    code = f"""
import unskew
for name, more in {calls}.items():
    unskew.predict(name, {images!r}, **more).to_csv(name + ".csv", index=False)"""
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)
    for name, more in calls.items():
        assert (site.parent / f"{name}.csv").read_text() == unskew.predict(name, images, **more).to_csv(index=False)
        assert len(pd.read_csv(f"{name}.csv"))


def test_compare_runs_the_installed_methods_of_its_own_kind(site, table):
    methods = {each.method for each in unskew.compare(plugins.SEARCH, table, model="colours").methods}
    assert "halved" in methods
    assert "group-means" not in methods


@pytest.mark.parametrize(
    ("entry_points", "options", "message"),
    [
        ("[unskew.methods]\ntod = second.own_method:GroupMeans", "--method tod", "which is built in"),
        ("[unskew.models]\ncolours = second.own_encoder:Colours", "--model colours", "Several plug-ins"),
        ("[unskew.measures]\nbroken = second.missing:thing", "--measure broken", "cannot be loaded"),
        ("", "--model quarters", "not for this task"),
        ("", "--model plugin:gone", "not installed"),
    ],
)
def test_a_plugin_that_collides_or_is_broken_is_named(entry_points, options, message, site, command, task, table):
    plugins.install(site, entry_points, "second")
    status, printed = command("fix", task, "--data", table, "-o", "out", *options.split())
    assert (status, message in printed) == (1, True), printed
