"""Cutting and normalising on a device, against OpenCV and NumPy on the host."""

from pathlib import Path

import numpy as np
import pytest
import torch
from google.protobuf import text_format
from helpers import save_picture

from placesvgg_caffe.data.fed_net import open_net
from placesvgg_caffe.engines.torch.cards import open_gpu
from placesvgg_caffe.engines.torch.devices import Device
from placesvgg_caffe.engines.torch.inputs import feed
from placesvgg_caffe.formats.mean import read_mean
from placesvgg_caffe.net import messages
from placesvgg_caffe.net.solver import NetSource

MEAN = 'mean_file: "db/mean.binaryproto"'
SCALES = "multi_scale: true scale_ratios: [1, 0.875, 0.75, 0.3] max_distort: 3"
DATABASE = 'type: "Data" data_param { source: "db" backend: LMDB batch_size: 30 }'


def noise(folder, sizes):
    """Which shows the least slip in a position."""
    for number, size in enumerate(sizes):
        image = np.random.default_rng(number).integers(0, 256, (*size, 3), np.uint8)
        save_picture(Path(folder, "a", f"{number}.png"), image)


def net_with(transform, source=DATABASE):
    text = f'layer {{ name: "d" top: "data" top: "y" {source} transform_param {{ {transform} }} }}'
    state = messages.State(phase="TRAIN")
    return open_net(NetSource(text_format.Parse(text, messages.Net()), "net", state), Path())


def first_batch(net, device):
    (blobs,) = feed(net, [0], 0, device)
    return blobs["data"].permute(0, 2, 3, 1).cpu().numpy()


def test_the_mean_is_cut_and_mirrored_with_the_image(cli):
    noise("photos", [(40, 40)])
    cli("pack", "photos", "db", "--size", 40)
    net = net_with(f"crop_size: 32 mirror: true {MEAN}")
    assert 5 < net.batches(0, 0)[0].regions[:, 4].sum() < 25
    assert not first_batch(net, Device()).any()
    # The fork's multi-scale crops get the mean's top-left corner.
    net = net_with(f"crop_size: 32 {SCALES} {MEAN}")
    subtracted = net.batches(0, 0)[0].pixels - first_batch(net, Device())
    assert (subtracted == read_mean(Path("db/mean.binaryproto"))[:32, :32]).all()


@pytest.mark.parametrize(
    ("transform", "grey_levels"),
    [
        ("mirror: true mean_value: [100, 110, 120]", 0),
        (f"crop_size: 31 mirror: true {MEAN}", 0),
        (f"crop_size: 32 mirror: true {SCALES} {MEAN}", 1),
        (f"crop_size: 20 mirror: true {SCALES} fix_crop: true mean_value: 9", 1),
    ],
)
def test_a_gpu_gets_whole_images_as_bytes_and_makes_the_same_pixels(
    cli, gpus, transform, grey_levels
):
    noise("photos", [(40, 40)] * 7)
    cli("pack", "photos", "db", "--size", 40)
    net = net_with(f"{transform} scale: 0.5")
    difference = first_batch(net, open_gpu(0)) - first_batch(net, Device())
    assert np.abs(difference).max() <= 0.5 * grey_levels + 1e-4
    assert np.abs(difference).mean() <= 0.1 * grey_levels
    of_the_batch = [upload for upload in gpus.uploads if upload[1][0] == 30]
    assert of_the_batch == [
        (torch.uint8, (30, 40, 40, 3)),
        (torch.int64, (30, 5)),
        (torch.int64, (30,)),
    ]


@pytest.mark.parametrize("sizes", [[(30, 50)] * 2, [(30, 50), (41, 33)]], ids=["wide", "mixed"])
def test_images_of_other_sizes_reach_a_gpu_too(gpus, sizes):
    noise("photos", sizes)
    Path("list.txt").write_text("photos/a/0.png 0\nphotos/a/1.png 0\n")
    source = 'type: "ImageData" image_data_param { source: "list.txt" batch_size: 9 }'
    net = net_with(f"crop_size: 24 mirror: true {SCALES}", source)
    assert np.abs(first_batch(net, open_gpu(0)) - first_batch(net, Device())).max() <= 1
