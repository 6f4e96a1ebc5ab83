"""A tuned training loop on synthetic tensors: train_loop NET PRECISION BATCH STEPS -> images/s."""

import sys
import time

import torch

from .vgg import build

name, precision, batch, steps = *sys.argv[1:3], *map(int, sys.argv[3:])
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
net = build(name, "fc8").to(device)
optimizer = torch.optim.SGD(net.parameters(), 1e-6, momentum=0.9, weight_decay=5e-4, fused=True)
x = (60 * torch.randn(batch, 3, 224, 224)).to(device, memory_format=torch.channels_last)
y = torch.randint(205, [batch], device=device)
for count in (1, steps):
    start = time.perf_counter()
    for _ in range(count):
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = torch.nn.functional.cross_entropy(net(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert loss.isfinite()
print(batch * steps / (time.perf_counter() - start))
