"""A real Ray on loopback, with two workers."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
import ray
from support import detectors, tiny
from support.answerers import save_answerer

import unskew
from unskew import UnskewError
from unskew.data.images import ImageRef
from unskew.engine.asking import Asker
from unskew.engine.cluster import connect
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.engine.worker import ImageWork
from unskew.models.answerers.base import CONNECTOR_OUTPUT, Edit, Question
from unskew.models.encoders import find_encoder
from unskew.options import Hardware

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module", autouse=True)
def no_requests_leave():
    """Should a release of Ray start its API server after all, its requests end at a closed port of our own."""
    with socket.socket() as deaf, pytest.MonkeyPatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        for spelled in (str.lower, str.upper):
            patch.setenv(spelled("http_proxy"), f"http://127.0.0.1:{deaf.getsockname()[1]}")
            patch.setenv(spelled("no_proxy"), "127.0.0.1,localhost")
        yield


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 0}')
        connect("local")
    yield
    ray.shutdown()


@pytest.fixture
def both(cluster, tmp_path, monkeypatch):
    """Runs a verb in this process and then on Ray, each with an empty cache."""

    def run(verb, *arguments, **options):
        for on_ray in (False, True):
            monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / f"{verb.__name__}-{on_ray}"))
            yield verb(*arguments, ray=on_ray, device="cpu", **options)

    return run


def test_the_command_starts_and_stops_its_own_ray(command, model, table, task, tmp_path, monkeypatch):
    monkeypatch.chdir(table.parent)
    status, printed = command("audit", task, "--ray", "--data", "table.csv", "--model", model, "-o", tmp_path / "out")
    assert status == 0, printed
    assert not ray.is_initialized()
    monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / "empty"))
    assert unskew.load(tmp_path / "out").scores == unskew.audit(task, table, model=model).scores


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_an_address_where_nothing_answers_is_refused_before_ray_tries_it(scheme, monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray would keep trying"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UnskewError, match=r"No Ray cluster answers at .* Check the address"):
            connect(f"{scheme}127.0.0.1:{deaf.getsockname()[1]}")


def test_a_local_ray_listens_on_loopback_alone_and_has_no_api_server(cluster):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [
        ipaddress.ip_address(each.laddr.ip)
        for process in processes
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    ]
    assert listening and all((getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in listening), listening
    assert not any(word.endswith("dashboard.py") for process in processes for word in process.cmdline())


def test_answers_and_captions_are_one_processs(both, table, tmp_path):
    folder, shift = save_answerer(tmp_path / "answerer"), np.linspace(-1, 1, 32)
    images = read_images([ImageRef(path.name, path) for path in sorted(table.parent.rglob("*.png"))[:5]])

    def ask(ray, device):
        with Asker(folder, Hardware.of(device, "float32", ray), tiling=False) as asker:
            edited = asker.edited([Edit(CONNECTOR_OUTPUT, np.zeros((32, 0)), np.zeros((0, 32)), shift)])
            return edited.answers(images, [Question("A nurse?")]), edited.captions(images, "Who?", most_tokens=3)

    here, there = both(ask)
    assert there[0].log_odds == pytest.approx(here[0].log_odds, abs=1e-5) and there[1] == here[1]
    assert len(here[1]) == 5


def test_classifier_verbs_give_one_processs_results(both, model, task, tmp_path):
    table = tiny.save_shapes(tmp_path / "many", per_group=(1, 1, 30))
    here, there = both(unskew.audit, task, table, model=model, precision="bfloat16")
    assert there.scores == here.scores and there.provenance.images_in_float32 < 120
    pd.testing.assert_frame_equal(there.samples, here.samples, atol=1e-5)
    here, there = both(unskew.trace, task, table, model=model, limit=12, precision="float32")
    assert [each.indirect for each in there.scores.effects] == pytest.approx(
        [each.indirect for each in here.scores.effects], abs=1e-5
    )
    fixed = unskew.fix(task, model=model, method="orth-cali")
    pd.testing.assert_frame_equal(*both(unskew.predict, fixed, table.parent / "images"), atol=1e-5)


def test_a_detectors_audit_gives_one_processs_result_though_only_one_worker_finds_room(both, detector, coco):
    taken = ray.util.placement_group([{"CPU": 1}])
    assert taken.wait(60)
    try:
        here, there = both(unskew.audit, detectors.TASK, coco, model=detector("owlvit"), precision="float32")
    finally:
        ray.util.remove_placement_group(taken)
    pd.testing.assert_frame_equal(there.samples, here.samples, atol=1e-5)
    assert there.scores.bias_vl == here.scores.bias_vl


def test_a_killed_workers_images_go_to_another_and_an_error_comes_back_plain(cluster, model, tmp_path):
    images, killed = read_images([ImageRef(str(seed), tiny.noise_image(seed)) for seed in range(40)]), tmp_path / "pid"

    def plan(model, dtype):
        encode = model.image_encoder(dtype)

        def prepare(image, position):
            if position == 21 and not killed.exists():
                killed.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return model.prepare(image)

        def compute(batch):
            return [{"embedding": row, "pid": np.array([os.getpid()])} for row in encode(batch).numpy()]

        return ImageWork(prepare, compute, 2)

    with Embedder(find_encoder(model), Hardware("cpu", ray="local")) as embedder:
        found = list(embedder.map_images(images, "test", plan, exact=True, label=""))
        with pytest.raises(UnskewError, match=r"^The image page is a web page"):
            embedder.images(read_images([ImageRef("page", b"<html>")]))
    assert found[21]["pid"] not in (int(killed.read_text()), os.getpid())
    expected = Embedder(find_encoder(model), Hardware("cpu")).images(images, exact=True)
    np.testing.assert_allclose([each["embedding"] for each in found], expected, atol=1e-6)


def test_the_command_joins_a_cluster_by_its_address_and_leaves_it_running(cluster, model, table, task, tmp_path):
    address = ray.get_runtime_context().gcs_address
    arguments = ["audit", task, "--data", table, "--model", model, "--ray", address, "-o", tmp_path / "out"]
    # Otherwise Ray would look for this loopback cluster at the machine's outer address.
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "UNSKEW_CACHE": str(tmp_path / "own")}
    subprocess.run([sys.executable, "-m", "unskew", *arguments], env=os.environ | settings, check=True, timeout=200)
    assert unskew.load(tmp_path / "out").scores == unskew.audit(task, table, model=model).scores
    assert ray.cluster_resources()["CPU"] == 2
