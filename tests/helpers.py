"""What the tests share: reference data, real Caffe, and small nets and images."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from google.protobuf import text_format

from placesvgg_caffe.formats.solverstate import read_state
from placesvgg_caffe.formats.weights import read_weights
from placesvgg_caffe.net import messages
from placesvgg_caffe.net.building import build_graph

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("PLACESVGG_TEST_DATA", ROOT.parent / "shared" / "data"))
CAFFE = ROOT / ".caffe" / "bin"
PROGRAM = [sys.executable, "-m", "placesvgg_caffe"]


def needs(present, reason):
    """Skips without a tool, except in CI, which installs them all."""
    return pytest.mark.skipif(not present and not os.environ.get("CI"), reason=reason)


HAS_CAFFE = (CAFFE / "caffe").exists() or bool(os.environ.get("CI"))
needs_caffe = needs(HAS_CAFFE, "real Caffe is absent; run 'make caffe'")
each_engine = pytest.mark.parametrize("engine", ["torch", pytest.param("caffe", marks=needs_caffe)])
needs_mpi = needs(shutil.which("mpirun"), "Open MPI is absent")
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no reference data: PLACESVGG_TEST_DATA")


def mpirun(count):
    return ["mpirun", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-np", count]


def run(*command, status=0, **options):
    """Runs a program, and returns all that it printed."""
    command = list(map(str, command))
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def start(*command, **options):
    return subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True, **options)


def wait_for(process, text):
    assert any(text in line for line in process.stderr), f"it ended before saying {text}"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def in_caffe(*folders):
    """The results of oracle_pycaffe.py for each folder."""
    quiet = os.environ | {"GLOG_minloglevel": "2"}
    run(CAFFE / "python", Path(__file__).with_name("oracle_pycaffe.py"), *folders, env=quiet)
    return [dict(np.load(folder / "out.npz")) for folder in folders]


def caffe_outputs(folder, deploy, weights, crops):
    """Real Caffe's output blobs for N x C x H x W crops."""
    folder.mkdir(exist_ok=True)
    shutil.copyfile(deploy, folder / "net.prototxt")
    (folder / "weights.caffemodel").symlink_to(Path(weights).absolute())
    np.savez(folder / "in.npz", **{"train": False, "blob/data": crops})
    return {key[5:]: value for key, value in in_caffe(folder.absolute())[0].items()}


def graph_of(text, phase="TEST"):
    return build_graph(text_format.Parse(text, messages.Net()), "net", messages.State(phase=phase))


def layer(kind, name, bottoms, top=None, extra=""):
    listed = "".join(f' bottom: "{bottom}"' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}"{listed} top: "{top or name}" {extra} }}\n'


def input_layer(**shapes):
    return "".join(
        layer("Input", name, "", extra=f"input_param {{ shape {{ dim: {list(shape)} }} }}")
        for name, shape in shapes.items()
    )


def random_weights(graph, seed=0, pixels=1.0):
    """Weights under which a signal keeps its size, for inputs of about `pixels`."""
    rng, weights = np.random.default_rng(seed), {}
    for item in graph.learned:
        shapes = [param.shape for param in item.params]
        if not item.traits.multiplies:
            low = 0.8 if any(param.is_statistic for param in item.params) else 0.3
            blobs = [rng.uniform(low, low + 0.4, shape).astype(np.float32) for shape in shapes]
        else:
            blobs = [rng.random(shape, np.float32) - np.float32(0.5) for shape in shapes]
            blobs[0] *= np.sqrt(24 / np.prod(shapes[0][1:])) / (1 if weights else pixels)
        weights[item.name] = blobs
    return weights


def picture(seed, height=40, width=40, exact=False):
    """Unless it is `exact`, a few pixels are rounded otherwise on another processor."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    method = cv2.INTER_LINEAR_EXACT if exact else cv2.INTER_CUBIC
    return cv2.resize(coarse, (width, height), interpolation=method)


def save_picture(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())
    return path


def class_folders(folder, classes=("beach", "city", "forest"), each=4, seed=0):
    """Pictures whose tint tells their class."""
    for name in classes:
        tint = np.random.default_rng(list(name.encode())).integers(0, 190, 3, np.uint8)
        for number in range(each):
            image = picture([seed, number, *name.encode()]) // 4 + tint
            save_picture(folder / name / f"{number}.png", image)
    return folder


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def snapshot(stem, suffix=""):
    """A snapshot's weights and momentum, as one vector."""
    weights = read_weights(f"{stem}.caffemodel{suffix}")
    blobs = [blob for blobs in weights.values() for blob in blobs]
    blobs += read_state(Path(f"{stem}.solverstate{suffix}")).history
    return np.concatenate([blob.ravel() for blob in blobs])


def torch_vgg(batch_norm):
    import torch
    from torch import nn

    torch.manual_seed(0)
    features, channels = [], 3
    for count, width in zip((1, 2, 1, 3, 1), (4, 4, 6, 8, 8)):
        for _ in range(count):
            features += [
                nn.Conv2d(channels, width, 3, padding=1),
                *[nn.BatchNorm2d(width)] * batch_norm,
                nn.ReLU(),
            ]
            nn.init.kaiming_normal_(features[-2 - batch_norm].weight)
            channels = width
        features.append(nn.MaxPool2d(2))
    head = [
        nn.Linear(32, 12),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(12, 12),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(12, 6),
    ]
    net = nn.Sequential()
    net.features, net.flat, net.classifier = (
        nn.Sequential(*features),
        nn.Flatten(),
        nn.Sequential(*head),
    )
    net(torch.randn(4, 3, 64, 64))
    return net.eval()


def contents(folder="."):
    """A fingerprint of each file below a folder, by its path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: hashlib.sha1(path.read_bytes()).hexdigest() for path in files}


# A whole run in a second: nine iterations of VGG-11, on the class folders in photos/.
RUN = ("reproduce", "--preset", "small", "--stretch", 0.002, "--data", "photos", "--out", "run")
RUN_11 = (*RUN, "--depth", 11)


def results(folder="run"):
    return json.loads(Path(folder, "results.json").read_text())


def model_of(name="vgg11", folder="run"):
    files = Path(folder, "models", name)
    return ["--model", files / "deploy.prototxt", "--weights", files / "weights.caffemodel"]


def evaluation(cli, *flags):
    """The figures of `evaluate`, with its scores."""
    cli("evaluate", *flags, "--json", "out.json", "--scores", "out.npy")
    return json.loads(Path("out.json").read_text()) | {"scores": np.load("out.npy")}


def saved_states(prefix):
    """Newest first."""
    states = Path().glob(f"{prefix}_iter_*.solverstate")
    return sorted(states, key=lambda path: -int(path.stem.rpartition("_")[2]))


BODY = (
    layer("Convolution", "conv1", "data", extra="""param { lr_mult: 0.5 }
        param { lr_mult: 2 decay_mult: 0 } convolution_param { num_output: 4 kernel_size: 3 pad: 1
        weight_filler { type: "msra" } bias_filler { value: 0.1 } }""")
    + layer("ReLU", "relu1", "conv1", "conv1")
    + layer("Pooling", "pool1", "conv1", extra="pooling_param { kernel_size: 2 stride: 2 }")
    + layer("InnerProduct", "fc6", "pool1", extra="""
        inner_product_param { num_output: 16 weight_filler { type: "xavier" } }""")
    + layer("ReLU", "relu6", "fc6", "fc6")
    + "# more\n"
    + layer("InnerProduct", "fc8", "fc6", extra="""
        inner_product_param { num_output: 3 weight_filler { type: "xavier" } }""")
)  # fmt: skip
DEPLOY = 'input: "data" input_dim: [1, 3, 16, 16]\n' + BODY + layer("Softmax", "prob", "fc8")
TRAIN_VAL = (
    "".join(
        f"""layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: {phase} }}
        transform_param {{ mean_value: 120 scale: 0.02 }} # {phase}
        data_param {{ source: "{source}" backend: LMDB batch_size: {batch} }} }}\n"""
        for phase, source, batch in (("TRAIN", "train_db", 5), ("TEST", "val_db", 3))
    )
    + BODY
    + layer("SoftmaxWithLoss", "loss", "fc8 label")
    + layer("Accuracy", "accuracy", "fc8 label", extra="include { phase: TEST }")
)


def write_solver(name="solver", extra="", **changes):
    settings = {
        "net": '"net.prototxt"',
        "test_iter": 2,
        "test_interval": 6,
        "base_lr": 0.01,
        "lr_policy": '"step"',
        "gamma": 0.5,
        "stepsize": 8,
        "momentum": 0.9,
        "weight_decay": 0.005,
        "iter_size": 2,
        "max_iter": 12,
        "display": 3,
        "snapshot": 6,
        "snapshot_prefix": f'"{name}"',
    } | changes
    lines = [f"{key}: {value}\n" for key, value in settings.items() if value is not None]
    Path(f"{name}.prototxt").write_text("".join(lines) + extra)
    return f"{name}.prototxt"


def add_randomness():
    """Gives the workshop's net dropout, mirrors, the fork's crops and its shuffle."""
    crops = "crop_size: 12 mirror: true multi_scale: true fix_crop: true more_fix_crop: true"
    edit("net.prototxt", "} # TRAIN", f"{crops} }}")
    edit("net.prototxt", "} # TEST", "crop_size: 12 }")
    edit("net.prototxt", "batch_size: 5", "batch_size: 5 shuffle: true")
    edit("net.prototxt", "# more", layer("Dropout", "drop6", "fc6", "fc6"))


def add_batch_norm():
    relu = 'layer { name: "relu1"'
    edit("net.prototxt", relu, layer("BatchNorm", "bn", "conv1", "conv1") + relu)
