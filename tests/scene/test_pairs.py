import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsdehaze import RsdehazeError
from rsdehaze.evaluation.datasets import find_pairs


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("hazy", "clear", "other", "level"),
    [
        ("RICE1/cloud/1.png", "RICE1/label/1.png", ["RICE1/mask/1.png", "RICE1/cloud/._1.png"], ""),
        ("RICE1/cloudy_image/1.png", "RICE1/ground_truth/1.png", ["RICE1/cloudy_image/Thumbs.db"], ""),
        (
            "Haze1k/Haze1k_thin/dataset/test/input/1-inputs.png",
            "Haze1k/Haze1k_thin/dataset/test/target/1-targets.png",
            [f"Haze1k/Haze1k_thin/dataset/train/{role}/2.png" for role in ("input", "target")],
            "thin",
        ),
        (
            "moderate_fog/test/hazy/1.jpg",
            "moderate_fog/test/clear/1.png",
            ["thick_fog/val/hazy/1.png", "thick_fog/val/GT/1.png"],
            "moderate",
        ),
    ],
)
def test_published_layouts_give_their_test_pairs(tmp_path, hazy, clear, other, level):
    touch(tmp_path, hazy, clear, *other)
    (pair,) = find_pairs(tmp_path)
    assert (pair.hazy, pair.clear, pair.columns["haze"]) == (tmp_path / hazy, tmp_path / clear, level)
    assert len(find_pairs(tmp_path, "all")) == 1 + bool(level)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.png"], "neither a pairs.csv"),
        (["hazy/1.png", "hazy/2.png", "gt/1.png"], "no clear image"),
        (["hazy/1.png", "gt/1.png", "gt/1.jpg"], "same name"),
        (["hazy/1.png", "gt/1.png", "clear/1.png"], "clear, gt, hazy"),
    ],
)
def test_doubtful_folders_are_refused(tmp_path, files, message):
    touch(tmp_path, *files)
    with pytest.raises(RsdehazeError, match=message):
        find_pairs(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hazy,clear,guide\na,b,./b", "circular"),
        ("hazy,clear\na,b\na,b", "twice"),
        ("hazy,clear,Clear\na,b,a", "two columns"),
        ('hazy,clear,note\na,b,"open\nb,a,shut', "as CSV"),
        ("hazy,clear,place,haze\na,b,Rome, Italy,thin", "line 2"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, message):
    touch(tmp_path, "a", "b")
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(RsdehazeError, match=message):
        find_pairs(tmp_path)


@given(st.text(alphabet='ab,;"\n\r \0/é', max_size=12))
def test_any_table_gives_files_or_a_message(tmp_path, text):
    touch(tmp_path, "a", "b")
    (tmp_path / "pairs.csv").write_text(f"hazy,clear\n{text}", "utf-8")
    try:
        assert all(pair.hazy.exists() and pair.clear.exists() for pair in find_pairs(tmp_path))
    except RsdehazeError as error:
        assert "pairs.csv" in str(error)
