import numpy as np
import pytest

from seqtune.data.stitching import NOWHERE, Stitching, by_letter, token_of_letters, token_of_words
from seqtune.data.tokenize import Template, Tokens
from seqtune.data.windows import EncodedRows, PairsApart

LENGTHS = [3, 0, 16, 17, 100, 31, 1]


def numbered(lengths, start=10):
    """Each token's id is unique, so it shows where the token came from."""
    return Tokens(start + np.arange(sum(lengths)), np.concatenate([[0], np.cumsum(lengths)]))


def template(inputs):
    specials = [np.array([place]) for place in range(inputs + 1)]
    return Template(specials, [np.zeros(1, dtype=int)] * (inputs + 1), [0] * inputs)


@pytest.mark.parametrize("layout", ["window", "truncate", "pair", "apart"])
def test_stitched_ids_are_the_rows_own(layout):
    inputs = [numbered(LENGTHS), numbered(LENGTHS[::-1], 1000)][: 1 + (layout in ("pair", "apart"))]
    if layout == "apart":
        encoded = PairsApart(inputs, template(1), 18, "truncate")
    else:
        encoded = EncodedRows(inputs, template(len(inputs)), 18, layout)
    rows = np.array([4, 0, 1, 5, 3, 6])
    pack, stitching = encoded.pack(rows), Stitching(encoded, rows)
    read = encoded.full if layout == "window" else encoded.kept
    expected = [
        np.concatenate([half.ids[half.offsets[row] :][:count] for half, count in zip(inputs, read[row], strict=True)])
        for row in rows
    ]
    assert [row.tolist() for row in stitching.stitch(pack.tokens)] == [row.tolist() for row in expected]
    assert ((stitching.places == NOWHERE) == pack.special).all()
    assert (np.concatenate(expected)[stitching.places[~pack.special]] == pack.tokens[~pack.special]).all()


def test_an_overlap_is_shared_by_context():
    encoded = EncodedRows([numbered([12])], template(1), 10, "window")  # tokens 0 to 7, and 4 to 11
    [window] = Stitching(encoded, np.array([0])).stitch(np.repeat([0, 1], 10))
    assert window.tolist() == [0] * 6 + [1] * 6


def test_letters_and_words_find_their_tokens():
    kmers, pieces = np.array([[0, 3], [1, 4], [2, 5]]), np.array([[0, 2], [2, 3], [5, 7]])
    assert token_of_letters(kmers, 5).tolist() == [0, 0, 1, 1, 2]
    assert by_letter(np.array([1.0, 2.0, 6.0]), kmers, 5).tolist() == [1, 1.5, 3, 4, 6]
    assert token_of_letters(pieces, 8).tolist() == [0, 0, 1, NOWHERE, NOWHERE, 2, 2, NOWHERE]
    assert token_of_words(pieces, "abc  de f").tolist() == [0, 2, NOWHERE]
    cut = by_letter(np.array([[1.0, 2.0]]), pieces, 3)
    np.testing.assert_array_equal(cut, [[1, 2], [1, 2], [np.nan, np.nan]])
