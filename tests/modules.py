"""Small PyTorch networks as users write them, each with something for importing to get right."""

import torch
import torch.nn.functional as F
from torch import nn


class Wired(nn.Module):
    """Layers given by name, and a function of them and the image."""

    def __init__(self, wiring, **layers):
        super().__init__()
        self.wiring = wiring
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.wiring(self, x)


class Floor(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.floor()

    @staticmethod
    def backward(context, gradient):
        return gradient


class Qcfs(nn.Module):
    def __init__(self, ceiling, levels):
        super().__init__()
        self.ceiling, self.levels = nn.Parameter(torch.tensor(ceiling)), levels

    def forward(self, z):
        shares = (z / self.ceiling).clamp(0, 1)
        return self.ceiling * Floor.apply(shares * self.levels + 0.5) / self.levels


def block(inputs, outputs, kernel=3, activation=nn.SiLU, **geometry):
    conv = nn.Conv2d(
        inputs, outputs, kernel, **{"padding": "same" if "stride" not in geometry else 1} | geometry
    )
    nn.init.kaiming_normal_(conv.weight)
    norm = nn.BatchNorm2d(outputs)
    norm.running_mean.normal_(0, 0.2), norm.running_var.uniform_(0.5, 2)
    return nn.Sequential(conv, norm, activation())


def residual():
    """Normalising, ResNet's and MobileNet's blocks, a split, a shuffle, and odd windows."""

    def wiring(m, x):
        mean, deviation = (
            x.new_tensor(v).view(3, 1, 1) for v in ([0.48, 0.45, 0.4], [0.2, 0.3, 0.25])
        )
        x = F.max_pool2d(m.stem((x.flip(1) - mean) / deviation), 3, 2, 1)
        x = F.relu(x + m.plain(x))
        x = x - 0.5 * m.bottleneck(x)
        kept, changed = x.chunk(2, 1)
        x = F.channel_shuffle(torch.cat([kept, m.windows(changed)], 1), 2)
        coarse = m.padded(F.pad(F.avg_pool2d(m.late(x), 2), (0, 1, 1, 0)))
        x = torch.cat([x, F.interpolate(coarse, scale_factor=2)], 1)
        return torch.cat([m.boxes(x), m.scores(x)], 1), coarse

    return Wired(
        wiring,
        stem=block(3, 16, 7, stride=2, padding=3),
        plain=block(16, 16, 3, nn.Identity),
        bottleneck=nn.Sequential(
            block(16, 32, 1, nn.ReLU6),
            block(32, 32, 3, nn.Hardswish, groups=32),
            block(32, 16, 1, nn.Identity),
        ),
        windows=nn.Sequential(block(8, 8, (1, 5), groups=2), block(8, 8, 3, dilation=2)),
        late=nn.Sequential(nn.BatchNorm2d(16), nn.ReLU()),
        padded=nn.Conv2d(16, 8, 2),
        boxes=nn.Conv2d(24, 4, 1),
        scores=nn.Conv2d(24, 2, 3, padding=1),
    )


def activations():
    functions = [nn.Mish, nn.GELU, nn.ELU, nn.Hardsigmoid, nn.Tanh, lambda: nn.PReLU(6)]
    functions += [lambda: Wired(lambda _, z: z * torch.sigmoid(1.7 * z) + 0.1 * z.abs())]
    layers = nn.Sequential(*(block(6, 6, 1, function) for function in functions))
    nn.init.uniform_(layers[5][2].weight, -0.2, 0.5)
    return nn.Sequential(
        nn.PixelUnshuffle(2),
        block(12, 6),
        layers,
        nn.PixelUnshuffle(2),
        block(24, 24, groups=24),
        nn.Conv2d(24, 5, 1),
    )


def attending():
    def wiring(m, x):
        x = m.stem(x)
        queries, keys, values = m.qkv(x).view(len(x), 2, 12, -1).mT.split(4, 3)
        means = ((queries * 0.5) @ keys.mT).softmax(-1) @ values
        return m.head(x + means.mT.reshape(x.shape))

    return Wired(
        wiring, stem=block(3, 8, 3, stride=8), qkv=nn.Conv2d(8, 24, 1), head=nn.Conv2d(8, 3, 1)
    )


def spiking():
    first, second = (lambda: Qcfs(1.5, 4)), (lambda: Qcfs([[[1.0]], [[2.5]]] * 4, 4))
    return nn.Sequential(
        block(3, 8, 3, first), nn.AvgPool2d(2), block(8, 8, 3, second), nn.Conv2d(8, 3, 1)
    )


def spectral(channels):
    return nn.Sequential(block(channels, 8, 3, stride=2), block(8, 8), nn.Conv2d(8, 3, 1))


def anchor_free(classes=2, bins=8):
    """Two grids, decoded as Ultralytics' exports are."""

    def wiring(m, x):
        fine = m.fine(x)
        rows = []
        for features, boxes, scores in zip((fine, m.coarse(fine)), m.boxes, m.scores, strict=True):
            _, _, height, width = features.shape
            sides = boxes(features).view(1, 4, bins, -1).softmax(2).mT @ torch.arange(float(bins))
            y, column = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            centres = torch.stack([column, y]).flatten(1) + 0.5
            corners = torch.cat([centres - sides[:, :2], centres + sides[:, 2:]], 1) * (
                x.shape[3] / width
            )
            rows.append(torch.cat([corners, scores(features).flatten(2).sigmoid()], 1))
        return torch.cat(rows, 2)

    heads = {
        name: nn.ModuleList(nn.Conv2d(16, n, 1) for _ in range(2))
        for name, n in (("boxes", 4 * bins), ("scores", classes))
    }
    fine = nn.Sequential(
        block(3, 16, 3, stride=2), *(block(16, 16, 3, stride=n) for n in (2, 2, 1))
    )
    return Wired(wiring, fine=fine, coarse=block(16, 16, 3, stride=2), **heads)
