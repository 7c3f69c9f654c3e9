"""What the pictures share: axes, colours, and labels that stay text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:  # Matplotlib is slow to import, so that waits for the first picture
    Axes = Any

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart. Grey
# stands in for their black and yellow, each of which vanishes on some page.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
DASHES = ("-", "--", ":", "-.")
GREY = "#555555"

_looks: dict[str, int] = {}  # a name -> its place in the order of colours


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def styles(names: Iterable[str], ax: Axes) -> dict[str, dict[str, Any]]:
    """A colour for each name. A name keeps its colour from one picture to the next, unless
    another name in the picture has that colour already."""
    names = list(names)
    present: dict[str, int] = vars(ax).setdefault("_edu_optim_looks", {})
    for name in sorted(names, key=lambda name: name not in _looks):
        if name not in present:
            taken = set(present.values())
            free = next(n for n in range(len(taken) + 1) if n not in taken)
            wanted = _looks.get(name, free)
            present[name] = _looks[name] = free if wanted in taken else wanted
    return {
        name: {
            "color": COLOURS[present[name] % len(COLOURS)],
            "linestyle": DASHES[present[name] // len(COLOURS) % len(DASHES)],
        }
        for name in names
    }


def text(label: object) -> str:
    """Between two dollar signs Matplotlib would read mathematics."""
    return str(label).replace("$", r"\$")


def legend(ax: Axes, entries: Mapping[str, Any], **options: Any) -> None:
    """Add to the legend. Labels are set last, or one that starts with _ would be left out."""
    shown: dict[str, Any] = vars(ax).setdefault("_edu_optim_legend", {})
    for label in [label for label, artist in shown.items() if artist.axes is None]:
        del shown[label]  # the axes have been cleared
    shown.update({text(label): artist for label, artist in entries.items() if label})
    if shown:
        options = {"framealpha": 0.85, "edgecolor": "none", "fontsize": "small", **options}
        box = ax.legend(list(shown.values()), ["?"] * len(shown), **options)
        for entry, label in zip(box.get_texts(), shown, strict=True):
            entry.set_text(label)
