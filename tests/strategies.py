"""Input for property tests. Text made of a format's own pieces gets further into a parser than random text does."""

from hypothesis import strategies as st

ANY = st.characters(codec="utf-8")


def jumble(*pieces, characters=ANY, most=20):
    """Text of these pieces in any order, with a stray character here and there."""
    piece = st.sampled_from(pieces)
    return st.lists(st.one_of(piece, piece.map(str), characters), max_size=most).map("".join)


def json_values(*words):
    """Any JSON value, whose keys and strings are mostly these words."""
    word = st.sampled_from(words)
    return st.recursive(
        st.none() | st.booleans() | st.integers() | word | st.text(max_size=3),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner, max_size=4),
        max_leaves=8,
    )


def or_anything(usual):
    """Mostly `usual`, so that the rest of a document stays valid."""
    return st.integers(0, 5).flatmap(lambda roll: json_values("a") if roll == 5 else usual)
