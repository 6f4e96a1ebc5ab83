"""Runs crops through pycaffe. This file runs in Caffe's Python, and imports nothing of ours.

    python score.py DEPLOY WEIGHTS INPUT_BLOB OUTPUT_BLOB GPU      (GPU is -1 for the CPU)
    python score.py DEPLOY          (prints the shapes of the blobs and the parameters, as JSON)

Requests come on stdin: a line with N, then N x C x H x W float32 values.
Replies go to stdout: a line with D, then N x D float32 values. The first reply is the line
"ready" alone. End of input ends the process; Caffe's own messages go to stderr.
"""

import json
import os
import sys


def main() -> None:
    deploy, *rest = sys.argv[1:]
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever Caffe prints must not land among the replies
    import caffe
    import numpy as np

    if not rest:
        net = caffe.Net(deploy, caffe.TEST)
        blobs = {name: blob.data.shape for name, blob in net.blobs.items()}
        params = {name: [blob.data.shape for blob in own] for name, own in net.params.items()}
        replies.write(json.dumps([blobs, params]).encode())
        replies.flush()
        return
    weights, source, blob, gpu = rest
    if int(gpu) >= 0:
        caffe.set_device(int(gpu))
        caffe.set_mode_gpu()
    else:
        caffe.set_mode_cpu()
    net = caffe.Net(deploy, weights, caffe.TEST)
    data = net.blobs[source]
    shape = data.data.shape[1:]
    replies.write(b"ready\n")
    replies.flush()
    for line in sys.stdin.buffer:
        count = int(line)
        data.reshape(count, *shape)
        crops = sys.stdin.buffer.read(4 * data.data.size)
        data.data[...] = np.frombuffer(crops, np.float32).reshape(count, *shape)
        net.forward()
        values = net.blobs[blob].data.reshape(count, -1)
        replies.write(b"%d\n" % values.shape[1] + values.astype(np.float32).tobytes())
        replies.flush()


if __name__ == "__main__":
    main()
