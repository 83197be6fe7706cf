"""Train the digits network in torch, then quantize it and save both forms.

Run it as ``python -m examples.digits.train``.
"""

import torch
from torch import nn

import opsapi
from examples.digits import FLOAT, INT8, accuracy, split
from opsapi import TensorInfo, workloads

EPOCHS, BATCH = 40, 32


def untrained():
    def block(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 12), *block(12, 24), nn.Flatten(), nn.Linear(96, 10))


def trained(images, labels):
    torch.manual_seed(0)
    module = untrained()
    images, labels = torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels)
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.01, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return module


def as_network(module):
    """Build the same layers in opsapi, with the channels last."""
    weights = {name: x.numpy() for name, x in module.state_dict().items()}
    convolution = workloads.Convolution2d(
        padding="same", layout="NHWC", weight_layout="OIHW"
    )
    norm = workloads.BatchNormalization(eps=1e-5, layout="NHWC")
    pool = workloads.Pooling2d(operation="max", size=2, stride=2, layout="NHWC")
    net = opsapi.Network()
    x = net.input(TensorInfo((1, 8, 8, 1), "float32"), name="image")
    for k in 0, 4:
        parts = "running_mean", "running_var", "bias", "weight"
        x = net.add(convolution, x, weights[f"{k}.weight"])
        x = net.add(norm, x, *(weights[f"{k + 1}.{part}"] for part in parts))
        x = net.add(pool, net.add(workloads.Activation(function="relu"), x))
    matrix = weights["9.weight"].reshape(10, 24, 4).swapaxes(1, 2).reshape(10, 96)
    x = net.add(workloads.FullyConnected(), x, matrix, weights["9.bias"])
    net.output(net.add(workloads.Softmax(), x, name="probabilities"))
    return net


def main():
    (images, labels), (held, truth) = split()
    model = opsapi.Model(as_network(trained(images, labels)))
    for path, saved in (FLOAT, model), (INT8, opsapi.quantize(model, images)):
        saved.save(path)
        (scores,) = opsapi.load(path).execute(held)
        print(f"{path.name}: {accuracy(scores, truth):.2f}% of held-out digits")


if __name__ == "__main__":
    main()
