"""Four small models. `lib` is edu_optim or torch: the same lines build both.

The first two read 8x8 digits, flat or not. The other two read ids of 27 letters. All return
scores with the classes last, for `loss_of`.
"""

import math

import numpy as np

import edu_optim as eo

LETTERS, CONTEXT = 27, 8


def mlp(lib=eo, hidden=32):
    nn = lib.nn
    return nn.Sequential(nn.Flatten(), nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))


def cnn(lib=eo, channels=6):
    nn = lib.nn

    class CNN(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(
                nn.Conv2d(1, channels, 3, padding=1),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Conv2d(channels, 2 * channels, 3, padding="same"),
                nn.Tanh(),
                nn.AvgPool2d(2),
            )
            self.head = nn.Linear(8 * channels, 10)

        def forward(self, x):
            return self.head(lib.flatten(self.features(x.view(-1, 1, 8, 8)), 1))

    return CNN()


def embedding_model(lib=eo, width=8, sparse=False):
    """Ids (batch, CONTEXT) -> scores for the one letter that follows."""
    nn = lib.nn
    return nn.Sequential(
        nn.Embedding(LETTERS, width, padding_idx=0, sparse=sparse),
        nn.Flatten(),
        nn.Linear(CONTEXT * width, 32),
        nn.Tanh(),
        nn.Linear(32, LETTERS),
    )


def transformer(lib=eo, width=16, heads=2, depth=2, dropout=0.0):
    """Ids (batch, up to CONTEXT) -> scores for the next letter at every position."""
    nn = lib.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width),
                nn.GELU(),
                nn.Linear(4 * width, width),
                nn.Dropout(dropout),
            )
            self.register_buffer("visible", lib.tril(lib.ones(CONTEXT, CONTEXT)))

        def forward(self, x):
            batch, length, _ = x.size()
            query, key, value = (
                part.view(batch, length, heads, -1).transpose(1, 2)
                for part in self.qkv(self.before_attention(x)).split(width, dim=2)
            )
            scores = query @ key.transpose(-2, -1) / math.sqrt(key.size(-1))
            scores = scores.masked_fill(self.visible[:length, :length] == 0, float("-inf"))
            seen = nn.functional.softmax(scores, dim=-1) @ value
            x = x + self.mix(seen.transpose(1, 2).contiguous().view(batch, length, width))
            return x + self.mlp(self.before_mlp(x))

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.letters, self.places = nn.Embedding(LETTERS, width), nn.Embedding(CONTEXT, width)
            self.blocks = nn.ModuleList(Block() for _ in range(depth))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, LETTERS)

        def forward(self, ids):
            x = self.letters(ids) + self.places(lib.arange(ids.shape[1], device=ids.device))
            for block in self.blocks:
                x = block(x)
            return self.head(self.norm(x))

    return Transformer()


MODELS = {model.__name__: model for model in (mlp, cnn, embedding_model, transformer)}


def loss_of(scores, labels, lib=eo):
    return lib.nn.functional.cross_entropy(scores.reshape(-1, scores.size(-1)), labels.reshape(-1))


def random_batch(name, size=12):
    """Inputs and labels of the right shapes for MODELS[name], as arrays."""
    rng = np.random.default_rng(0)
    if name in ("mlp", "cnn"):
        return rng.normal(size=(size, 64)), rng.integers(10, size=size)
    ids = rng.integers(LETTERS, size=(size, CONTEXT + 1))
    return ids[:, :-1], ids[:, 1:] if name == "transformer" else ids[:, -1]
