import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import tiny

import fieldfit
from fieldfit._features import store
from fieldfit._features.frozen import CachedEncoder
from fieldfit._features.store import FeatureStore, caching_features

PIXELS = torch.randint(256, (6, 3, 4, 4), generator=torch.Generator().manual_seed(0)) / 255


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDFIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def computed(pixels=PIXELS, identity="network", factor=1, wanted=True):
    """How many images the network ran on. Its features must be right either way."""
    seen = []

    def network(inputs):
        seen.extend(inputs)
        return factor * inputs.mean((2, 3))

    with caching_features(wanted):
        rows = CachedEncoder(network, lambda: identity)(pixels)
    torch.testing.assert_close(rows, factor * pixels.mean((2, 3)))
    return len(seen)


def test_only_new_inputs_and_one_probe_are_computed(folder):
    assert [computed(PIXELS[:4]), computed(), computed()] == [4, 3, 1]
    assert computed(identity="other weights") == 6
    assert computed(PIXELS[..., 1:]) == 6  # another crop


def test_a_network_whose_code_changed_is_noticed(folder):
    assert [computed(), computed(factor=2), computed(factor=2)] == [6, 7, 1]


def test_without_the_cache_nothing_is_written(folder):
    assert [computed(wanted=False), computed(wanted=False)] == [6, 6]
    assert not folder.exists()


def test_a_changed_row_is_computed_again(folder):
    computed()
    with sqlite3.connect(next(folder.iterdir())) as database:
        database.execute("update features set row = zeroblob(12) where rowid > 4")
    assert computed() == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"x" * 5000,
        lambda data: data[:5000],
        lambda data: data.replace(b"TABLE f", b"\xff\xfeBLE f"),
        lambda data: data.replace(b"checksum", b"chucksum"),
    ],
)
def test_a_damaged_file_is_made_anew(folder, caplog, damage):
    computed()
    (file := next(folder.iterdir())).write_bytes(damage(file.read_bytes()))
    assert [computed(), computed(), computed()] == [6, 6, 1]
    assert caplog.text.count("is damaged") == 1


def test_a_cache_that_cannot_be_made_costs_one_warning(folder, caplog):
    folder.write_text("a file is in the way")
    assert computed() == 6
    assert caplog.text.count("cannot be written") == 1


def test_a_read_only_cache_is_still_read(folder, monkeypatch, caplog):
    computed(PIXELS[:4])
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda f, **_: connect(f"file:{f}?mode=ro", uri=True))
    assert [computed(), computed()] == [3, 3]
    assert "cannot be written" in caplog.text


def test_earlier_runs_make_room_and_a_run_that_outgrows_the_cache_finds_its_start(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(store, "MOST_BYTES", 400_000)
    monkeypatch.setattr(store.time, "time", iter(range(10**6)).__next__)

    def hits(name):
        rows, found = FeatureStore(tmp_path / "rows.db"), 0
        for key in (b"%b %d" % (name, number) for number in range(600)):
            if rows.read([key]):
                found += 1
            else:
                rows.write({key: bytes(1000)})
        return found

    for name in (b"one", b"other"):
        assert hits(name) == 0
        assert hits(name) > 200
    assert (tmp_path / "rows.db").stat().st_size < 450_000


def test_two_writers_lose_nothing(tmp_path, caplog):
    def fill(name):
        rows = FeatureStore(tmp_path / "rows.db")
        keys = [b"%b %d" % (name, number) for number in range(100)]
        for key in keys:
            rows.write({key: key})
        return len(rows.read(keys))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(fill, [b"one", b"other"])) == [100, 100]
    assert not caplog.text


def test_a_run_from_the_cache_is_the_same_run(folder, digits, guide, tmp_path):
    tiny.timm_folder(tmp_path / "model")
    options = {"guide": guide, "freeze_backbone": True, "image_size": 32, "epochs": 1}
    runs = []
    for cache in (False, True, True):
        runs.append(fieldfit.adapt(tmp_path / "model", digits / "few", cache=cache, **options))
        assert folder.exists() == cache
    assert runs[0].predictions.equals(runs[1].predictions)
    assert runs[0].predictions.equals(runs[2].predictions)
