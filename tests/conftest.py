import gc
import os
import signal
from pathlib import Path

import pytest
import torch

DATA = Path(os.environ.get("ELMAN_DATA", Path(__file__).parents[2] / "shared" / "data"))

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import, and torch.compile imports Triton

gc.set_threshold(50_000, 20, 20)  # with torch and the peers imported, a full collection outlasts most tests


def _shared(folder):
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"needs the public data in {folder}: set ELMAN_DATA (see docs/benchmarks.md)")
    return folder


@pytest.fixture(scope="session")
def data_dir():
    return _shared(DATA)


@pytest.fixture(scope="session")
def models_dir():
    return _shared(DATA.parent / "models")


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(tmp_path_factory):
    """A run compiles afresh, and leaves the user's cache alone. Its workers share one."""
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ELMAN_CACHE", str(folder / "kernels"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored, and the commands under test would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def device(monkeypatch):
    """Where layers run in Triton, with exact float32 matmuls."""
    pytest.importorskip("triton", reason="needs Triton, which has wheels for Linux only")
    from elman.nn import bridge, dispatch
    from elman.nn.gpu import passes, route

    if not torch.cuda.is_available():
        monkeypatch.setattr(dispatch, "run_compiled", route.run_on_gpu)
        monkeypatch.setattr(bridge, "native", passes)
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=False):
        yield "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def triton_launches(device, monkeypatch):
    """The Triton kernels that have run."""
    from elman.nn.gpu import launch

    launched, function = [], launch.function
    monkeypatch.setattr(launch, "function", lambda source: launched.append(source) or function(source))
    return launched
