"""Fit y = 3x with DistributedDataParallel; each process sees its own data."""

import torch
from torch import distributed

distributed.init_process_group("gloo")
rank, size = distributed.get_rank(), distributed.get_world_size()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x = torch.linspace(0, 1, 16).reshape(-1, 1) + rank / size
for _ in range(100):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x).backward()
    optimizer.step()
print(f"process {rank} of {size}: slope {model.module.weight.item():.3f}")
distributed.destroy_process_group()
