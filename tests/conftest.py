import os
import re
import socket
from pathlib import Path

import pytest
import threadpoolctl
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# The model hub's client reads this when it is imported, which is before any fixture runs.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# An S3 client asks a cloud's metadata address for what it is not told.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
os.environ |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
# UMAP's code is compiled in each process, and optimising it takes far longer than running it.
os.environ["NUMBA_OPT"] = "0"
if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already fill the cores, and threads that wait for each other would spin.
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def no_outside_world(monkeypatch, tmp_path):
    """No test downloads from the real sites, joins a user's cluster, or writes beside the code."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unused.getsockname()[1]}/"
    for site in ("MNIST", "USPS", "SVHN"):
        monkeypatch.setattr(f"raydal.data.named.{site}_SITE", closed)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", closed)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def blank_pages(monkeypatch):
    """For tests that save runs and read no page, whose figures take longer than a small job."""
    monkeypatch.setattr("raydal.reports.page.page", lambda run: b"<!doctype html>")


@pytest.fixture(scope="session")
def coral():
    """The code of the family in the docs."""
    page = Path(__file__).parents[1].joinpath("docs/families.md").read_text()
    return re.findall("```python\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("RAYDAL_DATA", "no data")).absolute()
    if not ((folder / "MNIST").is_dir() and (folder / "USPS").is_dir()):
        pytest.skip("RAYDAL_DATA does not hold MNIST and USPS")
    return folder


@pytest.fixture
def hub(monkeypatch):
    """timm's smallest ResNet, with seeded weights in place of a download."""
    import timm

    create = timm.create_model
    torch.manual_seed(0)
    model = create("test_resnet.r160_in1k", num_classes=0, zero_init_last=False).eval()
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda *a, pretrained=False, **k: model if pretrained else create(*a, **k),
    )
    return model
