"""A decoder with the layers of Stable Diffusion's VAE, and random weights."""

import torch
from torch import nn


def norm(channels: int) -> nn.Module:
    layer = nn.GroupNorm(32, channels, eps=1e-6)
    nn.init.normal_(layer.weight, 1, 0.1)
    nn.init.normal_(layer.bias, 0, 0.1)
    return layer


def stage(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(norm(inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stages = stage(inputs, outputs) + stage(outputs, outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.shortcut(x) + self.stages(x)


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm, self.layers = (
            norm(channels),
            nn.ModuleList(nn.Linear(channels, channels) for _ in range(4)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(
            *(layer(pixels)[:, None] for layer in self.layers[:3])
        )
        return x + self.layers[3](mixed[:, 0]).transpose(1, 2).reshape(x.shape)


class VaeDecoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [
            nn.Conv2d(4, 4, 1),
            nn.Conv2d(4, 512, 3, padding=1),
            Residual(512, 512),
            Attention(512),
            Residual(512, 512),
        ]
        for inputs, outputs in ((512, 512), (512, 512), (512, 256), (256, 128)):
            layers += [Residual(inputs, outputs), Residual(outputs, outputs), Residual(outputs, outputs)]
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(outputs, outputs, 3, padding=1)] * (
                outputs > 128
            )
        self.layers = nn.Sequential(*layers, stage(128, 3))

    def forward(self, *latents: torch.Tensor) -> torch.Tensor:
        return self.layers(*latents)
