import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.functions.image.decoding import jpeg
from tests.functions.media import encoded, photo
from tests.helpers import stream
from tests.searches import scaled

spans = st.tuples(st.integers(0, 150), st.integers(1, 50)).map(lambda x: range(x[0], sum(x)))


def cut_of(contents, rows, columns):
    cut = jpeg.plan_crop(jpeg.segments(memoryview(contents)), rows, columns)
    return cut if cut and cut.contents() else None


@given(
    st.sampled_from(["L", "RGB", "CMYK"]),
    st.fixed_dictionaries(
        {
            "quality": st.sampled_from([1, 30, 90, 100]),
            "subsampling": st.integers(0, 2),
            "optimize": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 1, 7]),
        }
    ),
    spans,
    spans,
    st.integers(0, 40),
    st.booleans(),
)
def test_a_cut_has_the_pixels_of_the_whole(mode, options, rows, columns, margin, is_smooth):
    pixels = photo(rows.stop + margin, columns.stop + margin, seed=margin)
    is_noise = margin % 2 and not options["optimize"]  # Pillow's buffer is too small for both.
    options["optimize"] &= options["quality"] < 100
    contents = encoded(pixels * 77 if is_noise else pixels, "JPEG", mode, **options)
    cut = cut_of(contents, rows, columns)
    assert cut or min(rows.start, columns.start) < 100 or len(columns) < 8
    if cut:
        whole, part = (
            fl.io.decode_jpeg(x, fancy_upscaling=is_smooth) for x in (contents, cut.contents())
        )
        inner = np.subtract(rows, cut.rows.start), np.subtract(columns, cut.columns.start)
        assert np.array_equal(part[np.ix_(*inner)], whole[np.ix_(rows, columns)])


def test_a_progressive_file_is_not_cut():
    contents = encoded(photo(99, 99), "JPEG", progressive=True)
    assert cut_of(contents, range(9), range(9)) is None


@pytest.mark.parametrize(("restarts", "scale"), [(0, 1), (5, 1), (0, 77)])
@pytest.mark.search
def test_a_cut_of_a_changed_file_has_its_pixels_or_is_refused(restarts, scale):
    """Scaled, it is noise, and long enough for several walkers."""
    rng, cuts = np.random.default_rng(0), 0
    good = encoded(
        photo(48, 64) * scale,
        "JPEG",
        quality=100 if scale > 1 else 75,
        restart_marker_blocks=restarts,
    )
    for place in rng.integers(good.index(b"\xff\xc4") + 4, len(good), scaled(1500)):
        changed = good[:place] + rng.bytes(1) + good[place + rng.integers(3) :]
        try:
            cut = cut_of(changed, range(20, 30), range(9))
        except fl.DataLossError:
            continue
        if cut:
            pair = fl.Dataset.from_sequence([(cut.contents(), 4), (changed, 20)])
            part, whole = stream(pair.map(lambda x, top: fl.io.decode_jpeg(x)[top : top + 10, :9]))
            assert part == whole
            cuts += 1
    assert cuts > scaled(50)


def test_a_truncated_file_is_not_cut():
    assert cut_of(encoded(photo(99, 99), "JPEG")[:-9], range(9), range(9)) is None


@pytest.mark.parametrize("ratio", [1, 4])
def test_a_rare_way_of_sampling_colour_is_read(ratio):
    files = (encoded(photo(41, 50) // 8 + 99, "JPEG", "CMYK", subsampling=n) for n in (0, 2))
    usual, rare = (fl.io.decode_jpeg(x, ratio=ratio).astype(int) for x in files)
    assert np.abs(usual - rare).mean() < 3
