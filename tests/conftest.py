import functools
import os
import sys

import pytest
from hypothesis import settings
from support import answerers, detectors, glip, tiny

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch, request):
    """Each test starts with an empty cache, except those on real data, which share one."""
    real = request.node.get_closest_marker("real")
    folder = tmp_path_factory.getbasetemp() / "real-cache" if real else tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("UNSKEW_CACHE", os.fspath(folder))
    monkeypatch.setenv("XDG_STATE_HOME", os.fspath(tmp_path_factory.mktemp("state")))
    return folder


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.save_open_clip(tmp_path_factory.mktemp("model"))


@pytest.fixture
def table(tmp_path):
    return tiny.save_shapes(tmp_path / "shapes")


@pytest.fixture
def task(tmp_path):
    path = tmp_path / "shapes.toml"
    path.write_text(tiny.TASK)
    return path


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line, and gives its exit status and everything that it printed."""
    from unskew.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["unskew", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        printed = capsys.readouterr()
        return exit_.value.code, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """Gives the path of a small checkpoint of any family."""
    return functools.cache(lambda family: detectors.SAVE[family](tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def answerer(tmp_path_factory):
    return answerers.save_answerer(tmp_path_factory.mktemp("answerer"))


@pytest.fixture(scope="session")
def golden_glip():
    return glip.golden_weights()


@pytest.fixture
def coco(tmp_path):
    return detectors.save_coco(tmp_path / "coco")


@pytest.fixture
def small_glip_inputs(monkeypatch):
    from unskew.models.detectors.glip import model

    monkeypatch.setattr(model, "SHORT_SIDE", 96)
