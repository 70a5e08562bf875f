"""The GPU benchmark's workloads: bfloat16 autocast, a fused optimizer and data on the device."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.peers.resnet50 import BLOCKS_PER_STAGE, CLASSES, EXPANSION


@dataclass
class Workload:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    inputs: Tensor
    labels: Tensor

    def loss(self) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=self.inputs.is_cuda):
            return F.cross_entropy(self.model(self.inputs), self.labels)


def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * EXPANSION
        self.body = nn.Sequential(
            *(*_layer(inputs, width, 1), nn.ReLU(inplace=True)),
            *(*_layer(width, width, 3, stride), nn.ReLU(inplace=True)),
            *_layer(width, outputs, 1),
        )
        shortcut = _layer(inputs, outputs, 1, stride) if inputs != outputs else []
        self.shortcut = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def resnet50(channels: int = 64) -> nn.Module:
    layers = [*_layer(3, channels, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = channels
    for stage, blocks in enumerate(BLOCKS_PER_STAGE):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, channels << stage, 2 if stage and not block else 1))
            inputs = (channels << stage) * EXPANSION
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, CLASSES))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            *(nn.LayerNorm(width), nn.Linear(width, 4 * width)),
            *(nn.GELU("tanh"), nn.Linear(4 * width, width)),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)  # type: ignore[no-any-return]


class Gpt2(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, heads: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.01 * torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(12)), nn.LayerNorm(width))

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.blocks(F.embedding(ids, self.tokens) + self.positions)
        return F.linear(hidden.flatten(0, 1), self.tokens)


class Timed(nn.Linear):
    """Its backward pass takes a tenth of a second, as kernels might that leave the host free."""

    def forward(self, x: Tensor) -> Tensor:
        (y := super().forward(x)).register_hook(lambda _: time.sleep(0.1))
        return y


def _timed(device: torch.device, samples: int) -> Workload:
    model = nn.Sequential(*(Timed(1024, 1024, bias=False) for _ in range(16))).to(device)
    inputs, labels = torch.randn(samples, 1024), torch.zeros(samples, dtype=torch.int64)
    return Workload(
        model, torch.optim.SGD(model.parameters()), inputs.to(device), labels.to(device)
    )


# Without a GPU these two are narrow, with as many tensors.


def _images(device: torch.device, samples: int) -> Workload:
    channels, side = (64, 224) if device.type == "cuda" else (2, 33)
    model = resnet50(channels).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True)
    images = torch.randn(samples, 3, side, side, device=device)
    return Workload(model, optimizer, images, torch.randint(CLASSES, (samples,), device=device))


def _text(device: torch.device, samples: int) -> Workload:
    # GPT-2's 50,257 tokens, padded to a multiple of 64 as is usual.
    sizes = (50304, 1024, 768, 12) if device.type == "cuda" else (64, 8, 8, 2)
    with device:
        model = Gpt2(*sizes)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    ids = torch.randint(sizes[0], (samples, sizes[1] + 1), device=device)
    return Workload(model, optimizer, ids[:, :-1], ids[:, 1:].flatten())


WORKLOADS: dict[str, Callable[[torch.device, int], Workload]] = {
    "ResNet-50": _images,
    "GPT-2": _text,
    "timed": _timed,
}
