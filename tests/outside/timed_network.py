"""`python timed_network.py FOLDER`: write the TorchScript file that is timed, and its answers."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

folder = Path(sys.argv[1])
torch.manual_seed(0)
layers = nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2), nn.Softmax(1)
network = nn.Sequential(*layers).eval()
torch.jit.script(network).save(folder / "torch.pt")
rows = torch.from_numpy(np.load(folder / "rows.npy").astype("f4"))
np.save(folder / "expected.npy", network(rows).detach().numpy())
