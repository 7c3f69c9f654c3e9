"""The Python examples of the README and of each page of the manual run, top to bottom."""

import re

import pytest
from helpers import run_python
from public import ROOT

NEEDS_GPU = "<!-- needs a GPU -->"
BLOCK = re.compile(
    rf"(?P<gpu>{NEEDS_GPU}\s*?\n)?^(?P<indent> *)```python\n(?P<code>.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def script(text, gpu=False):
    """A page's examples as one program, in which each line keeps its number."""
    lines = []
    for block in BLOCK.finditer(text):
        if gpu or not block["gpu"]:
            lines += [""] * (text.count("\n", 0, block.start("code")) - len(lines))
            lines += [line.removeprefix(block["indent"]) for line in block["code"].splitlines()]
    return "\n".join(lines)


def cases():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for gpu in sorted({bool(block["gpu"]) for block in BLOCK.finditer(text)}):
            if code := script(text, gpu):
                marks = [pytest.mark.gpu] * gpu + [pytest.mark.peer] * needs_torch(code)
                yield pytest.param(code, gpu, marks=marks, id=page.name + "-gpu" * gpu)


def needs_torch(code):
    return bool(re.search(r"^ *(import|from) torch\b", code, re.MULTILINE))


def run(code, folder):
    return run_python(code, cwd=folder, PYTHONWARNINGS="error", MPLBACKEND="Agg")


@pytest.mark.parametrize(("code", "gpu"), list(cases()))
def test_examples_run(code, gpu, tmp_path, request):
    if needs_torch(code):
        pytest.importorskip("torch")
    if gpu and request.config.getoption("gpu") != "real":
        pytest.skip("needs a real GPU")
    run(code, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_escapes(page):
    text = page.read_text(encoding="utf-8")
    blocks = list(BLOCK.finditer(text))
    fences = re.findall(r"(?:```|~~~) *(?:\{code.*\} *)?i?py", text, re.IGNORECASE)
    assert len(fences) == len(blocks), "Start a Python example with exactly ```python."
    for block in blocks:
        assert not block["gpu"] or re.search("cuda|cupy", block["code"]), "This needs no GPU."


def test_a_broken_example_fails_at_its_line_of_the_page(tmp_path):
    page = f"```python\nx = 0\n```\n{NEEDS_GPU}\n```python\ncuda\n```\n"
    page += "- So:\n  ```python\n  1 / x\n  ```"
    with pytest.raises(AssertionError, match=r"(?s)line 10.*ZeroDivisionError"):
        run(script(page), tmp_path)
