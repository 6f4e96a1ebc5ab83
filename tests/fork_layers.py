"""Seeded random settings of the layers that Caffe 1.0 lacks: the bottoms, and the text."""


def depthwise(r, more=""):
    geometry = f"kernel_size: {r.integers(1, 4)} stride: {r.integers(1, 3)} pad: {r.integers(2)}"
    return "a", f"convolution_param {{ {geometry} bias_term: {r.integers(2)} {more} }}"


def rounding_down(r):
    kernel = r.integers(2, 5)
    rounding = r.choice(
        ["ceil_mode: false", "ceil_mode: false", "round_mode: FLOOR", "ceil_mode: 1"]
    )
    geometry = f"kernel_size: {kernel} stride: {r.integers(1, kernel + 1)} pad: {r.integers(2)}"
    return "a", f"pooling_param {{ pool: {r.choice(['MAX', 'AVE'])} {geometry} {rounding} }}"


def normalize(r):
    ssd = f"norm_param {{ across_spatial: {r.integers(2)} channel_shared: {r.integers(2)} }}"
    return r.choice(["a", "a", "rows"]), r.choice([ssd, ssd, ""])


OF_FORKS = {
    "Axpy": lambda r: (f"{r.choice(['gates', 'rows'])} a b", ""),
    "BatchNorm": lambda r: (
        "a",
        f"batch_norm_param {{ {r.choice(['scale_bias: true', 'bias_filler {}'])} eps: 0.01 }}",
    ),
    "BN": lambda r: (r.choice(["a", "rows"]), f"bn_param {{ eps: 0.01 frozen: {r.integers(2)} }}"),
    "Clip": lambda r: ("a", f"clip_param {{ min: {-r.random()} max: {r.random()} }}"),
    "ConvolutionDepthwise": depthwise,
    "DepthwiseConvolution": lambda r: depthwise(r, "num_output: 6 group: 6"),
    "Normalize": normalize,
    "Pooling": rounding_down,
    "ReLU6": lambda r: ("a", ""),
    "ShuffleChannel": lambda r: ("a", f"shuffle_channel_param {{ group: {r.integers(1, 4)} }}"),
    "Swish": lambda r: ("a", f"swish_param {{ beta: {2 * r.random()} }}"),
}
