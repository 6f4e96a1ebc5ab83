import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

# Test processes run side by side, where several threads each would only fight.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

from placesvgg_caffe.cli import main, process

process.configure()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, tmp_path_factory, monkeypatch):
    from helpers import CAFFE

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("CAFFE_BIN", str(CAFFE / "caffe"))
    monkeypatch.setenv("CAFFE_PYTHON", str(CAFFE / "python"))


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, checks its exit status, and returns all that it printed."""

    def call(*arguments, status=0):
        capsys.readouterr()
        try:
            found = main(list(map(str, arguments)))
        except SystemExit as stop:
            found = stop.code
        printed = "".join(capsys.readouterr())
        assert found in (status if isinstance(status, tuple) else (status,)), printed
        return printed

    return call


@pytest.fixture
def workshop(cli):
    """A folder with photographs, their databases, a small net and weights for it."""
    import helpers

    from placesvgg_caffe import write_weights

    helpers.class_folders(Path("photos/train"), each=7)
    helpers.class_folders(Path("photos/val"), each=2, seed=1)
    for split in ("train", "val"):
        cli("pack", f"photos/{split}", f"{split}_db", "--size", 16)
    Path("net.prototxt").write_text(helpers.TRAIN_VAL)
    Path("deploy.prototxt").write_text(helpers.DEPLOY)
    write_weights("init.caffemodel", helpers.random_weights(helpers.graph_of(helpers.DEPLOY)))
    helpers.write_solver()


@pytest.fixture
def photos():
    import helpers

    return helpers.class_folders(Path("photos"), each=5)


@pytest.fixture
def updates(monkeypatch):
    """Counts the solver's updates. Set `stop_at` to press Ctrl-C after that many."""
    from placesvgg_caffe.engines.torch.training.parameters import Parameters

    update, counter = Parameters.update, SimpleNamespace(count=0, stop_at=None)

    def counting(*arguments):
        update(*arguments)
        counter.count += 1
        if counter.count == counter.stop_at:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Parameters, "update", counting)
    return counter


@pytest.fixture
def trained(cli, workshop):
    """The flags that name the workshop's net with weights that tell its classes apart."""
    cli("train", "--solver", "solver.prototxt", "--weights", "init.caffemodel")
    return ["--model", "deploy.prototxt", "--weights", "solver_iter_12.caffemodel"]


@pytest.fixture
def model(workshop):
    """The flags that name the workshop's model."""
    files = ["--model", "deploy.prototxt", "--weights", "init.caffemodel"]
    return [*files, "--mean", "110,120,130", "--scale", "0.02", "--size", "21"]


@pytest.fixture
def gpus(monkeypatch):
    """One pretend GPU in this process. Set `count` for more."""
    from pretend_gpu import PretendGpus

    pretend = PretendGpus()
    for patch in pretend.patches():
        monkeypatch.setattr(*patch)
    with pretend:
        yield pretend


@pytest.fixture
def gpus_in_children(tmp_path, monkeypatch):
    """Call it to give every Python that is started from now on that many pretend GPUs."""

    def provide(count):
        site = tmp_path / "site"
        site.mkdir(exist_ok=True)
        start = f"import pretend_gpu\npretend_gpu.PretendGpus({count}).install()\n"
        (site / "sitecustomize.py").write_text(start)
        monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{Path(__file__).parent}")

    return provide
