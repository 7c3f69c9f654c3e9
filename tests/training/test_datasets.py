import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edu_optim as eo


def test_digits_are_the_published_ones():
    x_train, y_train, x_test, y_test = eo.datasets.digits()
    assert (x_train.shape, x_test.shape) == ((1437, 64), (360, 64))
    assert (x_train.dtype, y_train.dtype) == (np.float32, np.int64)
    assert (x_train.min(), x_train.max()) == (0, 1)
    counts = np.bincount(np.concatenate([y_train, y_test]))
    assert counts.tolist() == [178, 182, 177, 183, 181, 182, 181, 179, 174, 180]
    assert not {row.tobytes() for row in x_train} & {row.tobytes() for row in x_test}


def test_the_order_never_changes():
    eo.datasets.digits().y_train[:] = 0
    assert eo.datasets.digits().y_train[:8].tolist() == [2, 8, 2, 6, 6, 7, 1, 9]
    assert hashlib.sha256(" ".join(eo.datasets.names()).encode()).hexdigest()[:12] == "3a3ed037f4d6"


def test_names_use_26_letters_and_do_not_repeat():
    names = eo.datasets.names()
    assert len(set(names)) == len(names)
    assert eo.datasets.characters(names).vocabulary == ".abcdefghijklmnopqrstuvwxyz"


@given(st.lists(st.text("abé", max_size=5), max_size=4), st.integers(1, 4))
def test_characters_spell_the_words(words, context):
    x, y, vocabulary = eo.datasets.characters(words, context)
    text = "".join(vocabulary[n] for n in y)
    assert text == "".join(f"{word}." for word in words)
    for position, row in enumerate(x):
        so_far = text[:position].rpartition(".")[2]
        assert "".join(vocabulary[n] for n in row) == ("." * context + so_far)[-context:]


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        ("ada", {}, "list of words"),
        (["a.b"], {}, "end of a word"),
        (["ab"], {"context": 0}, "context=0"),
        (["ab"], {"vocabulary": ".a"}, r"lacks \['b'\]"),
    ],
)
def test_characters_refuses(words, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eo.datasets.characters(words, **options)
