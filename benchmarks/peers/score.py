"""Another runtime, warm and with nothing but the net to do.

    score RUNTIME NET PRECISION PHOTOGRAPH OUT

It prints its best crops per second, and writes its scores for the photograph's ten views.
NET.onnx is our own export. PyTorch has a VGG of its own, with the weights in NET.npz.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator

import cv2
import numpy as np

runtime, net, precision, photograph, out = sys.argv[1:]
MEAN = np.float32([104.93, 113.25, 116.21])
BATCHES = (64, 256, 512) if runtime == "PyTorch-AMP" else (1, 8, 32)
LONGEST_PASS = 9  # seconds, beyond which a larger batch is not tried

# One way to run a batch size: from that many RGB crops to scores, and the batches that it does.
Way = tuple[Callable[[np.ndarray], np.ndarray], int]


def openvino() -> tuple[int, Callable[[int], Iterator[Way]]]:
    os.environ["CI"] = "true"  # which turns its telemetry off
    import openvino as ov

    core = ov.Core()
    model = core.read_model(f"{net}.onnx")
    side = model.input(0).partial_shape[1].get_length()

    def way(hint: str) -> Way:
        hints = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f"), "PERFORMANCE_HINT": hint}
        queue = ov.AsyncInferQueue(core.compile_model(model, "CPU", hints))

        def forward(crops: np.ndarray) -> np.ndarray:
            for _ in range(len(queue)):
                queue.start_async(crops)
            queue.wait_all()
            return queue[0].get_output_tensor().data.copy()

        return forward, len(queue)

    def ways(batch: int) -> Iterator[Way]:
        model.reshape([batch, side, side, 3])
        return map(way, ("THROUGHPUT", "LATENCY"))

    return side, ways


def onnx_runtime() -> tuple[int, Callable[[int], Iterator[Way]]]:
    import onnxruntime

    session = onnxruntime.InferenceSession(f"{net}.onnx", providers=["CPUExecutionProvider"])
    way = (lambda crops: session.run(None, {"images": crops})[0], 1)
    return session.get_inputs()[0].shape[1], lambda _: iter([way])


def pytorch() -> tuple[int, Callable[[int], Iterator[Way]]]:
    import torch

    from .vgg import build

    torch.backends.cudnn.benchmark = True
    amp = runtime == "PyTorch-AMP"
    dtype = torch.bfloat16 if precision == "bf16" and not amp else torch.float32
    device = "cuda" if amp else "cpu"
    module = build(net, "prob").to(device, dtype).eval().requires_grad_(False)
    if runtime == "PyTorch-frozen":
        module = torch.jit.optimize_for_inference(torch.jit.script(module))
    mean = torch.from_numpy(MEAN).to(device)

    def forward(crops: np.ndarray) -> np.ndarray:
        centred = (torch.from_numpy(crops).to(device).flip(3) - mean).permute(0, 3, 1, 2)
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=amp):
            return module(centred.to(dtype)).float().cpu().numpy()

    return 224, lambda _: iter([(forward, 1)])


def ten_views(side: int) -> np.ndarray:
    image, edge = cv2.resize(cv2.imread(photograph), (256, 256))[..., ::-1], 256 - side
    places = [(edge // 2, edge // 2), (0, 0), (0, edge), (edge, 0), (edge, edge)]
    crops = np.stack([image[y : y + side, x : x + side] for y, x in places])
    return np.concatenate([crops, crops[:, :, ::-1]])


def quickest_pass(forward: Callable[[np.ndarray], np.ndarray], crops: np.ndarray) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < 1.5:
        start = time.perf_counter()
        forward(crops)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    side, ways = {"OpenVINO": openvino, "ONNX-Runtime": onnx_runtime}.get(runtime, pytorch)()
    views, rates = ten_views(side), []
    for batch in BATCHES:
        if rates and batch / max(rates) > LONGEST_PASS:
            break
        crops = np.resize(views, (batch, side, side, 3))
        for forward, batches in ways(batch):
            rates.append(batches * batch / quickest_pass(forward, crops))
        if batch == BATCHES[0]:
            np.save(out, [forward(np.resize(view, crops.shape))[0] for view in views])
    print(max(rates))


main()
