"""MobileNet v2 and ResNet-50 in float16 under torch.compile, with CUDA graphs.

Their weights are random, their channels last, and batch normalization is folded.
"""

from typing import Any

import torch
from torch import nn

from benchmarks.resnet import STAGES
from benchmarks.timing import Call

_INVERTED = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)]
_INVERTED += [(6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
"""Expansion, channels, blocks and stride, from table 2 of the MobileNet v2 paper."""


class _Sum(nn.Module):
    def __init__(self, long: nn.Module, short: nn.Module) -> None:
        super().__init__()
        self.long, self.short = long, short

    def forward(self, x: Any) -> Any:
        return self.long(x) + self.short(x)


def _conv(
    before: int, after: int, size: int = 1, stride: int = 1, groups: int = 1
) -> Any:
    return nn.Conv2d(before, after, size, stride, size // 2, groups=groups)


def _classes(channels: int, count: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, count)]


def mobilenet_v2() -> nn.Module:
    layers, before = [_conv(3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, after, blocks, stride in _INVERTED:
        for number in range(blocks):
            wide = before * expansion
            block = nn.Sequential(
                *([_conv(before, wide), nn.ReLU6()] if expansion > 1 else []),
                *(_conv(wide, wide, 3, 1 if number else stride, wide), nn.ReLU6()),
                _conv(wide, after),
            )
            layers.append(_Sum(block, nn.Identity()) if number else block)
            before = after
    return nn.Sequential(*layers, _conv(320, 1280), nn.ReLU6(), *_classes(1280, 1001))


def resnet50() -> nn.Module:
    layers, before = [_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks, stride in STAGES:
        for number in range(blocks):
            step = 1 if number else stride
            long = nn.Sequential(
                *(_conv(before, width), nn.ReLU()),
                *(_conv(width, width, 3, step), nn.ReLU()),
                _conv(width, 4 * width),
            )
            short = nn.Identity() if number else _conv(before, 4 * width, 1, step)
            layers += [_Sum(long, short), nn.ReLU()]
            before = 4 * width
    return nn.Sequential(*layers, *_classes(2048, 1000))


def call_of(net: nn.Module, batch: int) -> Call:
    torch.backends.cudnn.benchmark = True
    net = net.eval().half().cuda().to(memory_format=torch.channels_last)
    x = torch.rand(batch, 3, 224, 224, device="cuda", dtype=torch.float16)
    x = x.contiguous(memory_format=torch.channels_last)
    compiled, graph = torch.compile(net, dynamic=False), torch.cuda.CUDAGraph()
    with torch.no_grad():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                compiled(x)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            y = compiled(x)
    return lambda held=(net, x, y): graph.replay()
