"""Makes the two small samples in this folder, with random weights. Needs `pip install ".[models]"`."""

from pathlib import Path

import torch
from export import export
from torch import nn


class EncoderLayer(nn.Module):
    """BERT's layer: attention, then a feed-forward network, each added to its input and normalised."""

    def __init__(self, width: int, hidden: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.feed_forward = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor, penalty: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        scores = query @ key.transpose(2, 3) * query.shape[-1] ** -0.5 + penalty
        attended = (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)
        x = self.attention_norm(x + self.merge(attended))
        return self.output_norm(x + self.feed_forward(x))


class Encoder(nn.Module):
    """One layer only, so that the file is small although the layer is as wide as a real one."""

    def __init__(self, vocabulary: int = 128, width: int = 256, hidden: int = 768, heads: int = 4) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Embedding(vocabulary, width), nn.LayerNorm(width))
        self.layer = EncoderLayer(width, hidden, heads)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        input_ids, attention_mask = inputs
        penalty = (1.0 - attention_mask[:, None, None, :].float()) * -1e4
        return self.layer(self.embed(input_ids), penalty)


class ConvBlock(nn.Module):
    """A diffusion U-Net's residual block, with depthwise-separable convolutions."""

    def __init__(self, channels: int = 64, groups: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.GroupNorm(groups, channels),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels),
            nn.GroupNorm(groups, channels),
            nn.SiLU(),
            nn.Conv2d(channels, channels, 1),
        )

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        (features,) = inputs
        return features + self.layers(features)


def as_if_trained(module: nn.Module) -> nn.Module:
    """Fresh norms scale by 1 and shift by 0, which the exporter would drop."""
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def main() -> None:
    torch.manual_seed(0)
    folder = Path(__file__).parent
    text = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in text}
    export(as_if_trained(Encoder()), folder / "encoder.onnx", text, axes, "last_hidden_state")

    image = {"features": torch.randn(2, 64, 64, 64)}
    export(
        as_if_trained(ConvBlock()), folder / "conv_block.onnx", image, {"features": {0: "batch_size"}}, "y"
    )


if __name__ == "__main__":
    main()
