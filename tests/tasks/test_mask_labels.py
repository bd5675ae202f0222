import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import save, scene, write_scenes

import fieldfit
from fieldfit._assess.verdict import Comparison, Predicted
from fieldfit._cli import summaries
from fieldfit._core.contracts import KnownLabels, Outputs, Targets
from fieldfit._core.options import InferenceOptions
from fieldfit._data.listing import list_images
from fieldfit._methods.thresholds import Thresholds
from fieldfit._tasks.registry import place_model
from fieldfit._tasks.segmentation import teacher
from fieldfit._tasks.segmentation.annotation import label_studio
from fieldfit._tasks.segmentation.mask_evidence import assess_with_masks, split_masks

CLASSES = ("sky", "ground", "box")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its channels are swapped, which no statistics repair."""
    folder = write_scenes(tmp_path_factory.mktemp("site"), 14, seed=2)
    for file in (folder / "images").iterdir():
        save(file, np.asarray(Image.open(file))[..., [2, 0, 1]] // 2)
    return folder


@pytest.fixture(scope="module")
def first(segmenter, site, tmp_path_factory):
    out = tmp_path_factory.mktemp("first")
    fieldfit.adapt(segmenter, site, out=out, method="bn")
    return out


@pytest.fixture
def read(segmenter, site):
    def masks(*sources):
        model, listing = fieldfit.load(segmenter), list_images(site)
        task = place_model(model, InferenceOptions())
        cache = task.read(model, listing).cache
        known = task.find_labels(sources, listing, model, model.classes).known(cache)
        return {cache.names[index]: known.masks[index] for index in known.indices.tolist()}

    return masks


def asked(run):
    return pd.read_csv(run / "to-label.csv")["path"].tolist()


def true_mask(site, path):
    return np.array(Image.open(site / path.replace("images", "masks")))


@pytest.mark.parametrize("step", [1, 8])
def test_whole_masks_and_strokes_repair_a_model(
    segmenter, site, first, guide, tmp_path, capsys, step
):
    for path in (chosen := asked(first)):
        mask = np.full((48, 64), 255, np.uint8)
        for row in (2, 3):
            mask[row :: 2 * step] = true_mask(site, path)[row :: 2 * step]
        save(tmp_path / "masks" / path, true_mask(site, path) if step == 1 else mask)
    out = tmp_path / "run"
    run = fieldfit.adapt(
        segmenter, site, out=out, labels=tmp_path / "masks", guide=guide, epochs=16
    )
    fresh = write_scenes(tmp_path / "fresh", 6, seed=3)
    for file in (fresh / "images").iterdir():
        save(file, np.asarray(Image.open(file))[..., [2, 0, 1]] // 2)
    before, after = (fieldfit.evaluate(each, fresh) for each in (first, out))
    assert after["miou"] > before["miou"] + 0.15
    if step == 1:
        assert run.estimate["accuracy"] == pytest.approx(after["accuracy"], abs=0.1)
        assert run.estimate["source"]["miou"] < run.estimate["miou"] - 0.15
        assert "Estimated mIoU" in (out / "report.html").read_text()
        summaries.adapted(run, str(out), {"labels": "masks"})
        assert "rest on 1 of your masks" in capsys.readouterr().out
    else:  # strokes are no sample of a frame's pixels
        assert run.estimate is None
    assert run.verdict == "better"
    assert "On 1 of your 5 masks" in run.reasons[0]
    to_check = pd.read_csv(out / "to-check.csv")["path"]
    assert len(chosen) == len(asked(out)) == 5
    assert not set(chosen) & {*asked(out), *to_check}
    with pytest.raises(fieldfit.InputError, match="was used to teach"):
        fieldfit.check(out, tmp_path / "masks")
    assert fieldfit.check(out, site)["taught"] == 5


def test_the_drafts_come_back_from_both_tools_as_they_were_predicted(first, read, tmp_path):
    predicted = {path: np.asarray(Image.open(first / "masks" / path)) for path in asked(first)}
    tasks = json.loads((first / "to-label/label-studio.json").read_text())
    submitted = [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]
    (tmp_path / "export.json").write_text(json.dumps(submitted))
    shutil.copy(first / "to-label/cvat.zip", tmp_path / "export.zip")
    shutil.unpack_archive(tmp_path / "export.zip", tmp_path / "unpacked")
    for name in ("export.json", "export.zip", "unpacked"):
        np.testing.assert_equal(read(tmp_path / name), predicted)
    assert len(list((first / "to-label/frames").iterdir())) == 5


@pytest.mark.parametrize(
    "own", ["", "masks", "source-masks/images", "to-label/cvat.zip", "to-label/label-studio.json"]
)
def test_a_models_own_masks_are_no_labels(first, read, own):
    with pytest.raises(fieldfit.InputError, match="a model's own masks"):
        read(first / own)


def test_what_cvat_leaves_undrawn_has_no_label(read, tmp_path):
    colours = np.zeros((48, 64, 3), np.uint8)
    colours[:4] = 250, 50, 83
    with zipfile.ZipFile(tmp_path / "task.zip", "w") as archive:
        labelmap = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nBox:250,50,83::\n"
        archive.writestr("labelmap.txt", labelmap)
        archive.write(save(tmp_path / "mask.png", colours), "SegmentationClass/day 1/03.png")
    (mask,) = read(tmp_path / "task.zip").values()
    assert (mask == np.where(colours[..., 0], 2, 255)).all()


def region(kind, name, **value):
    sides = {"original_width": 64, "original_height": 48}
    return {"type": kind, **sides, "value": {kind: [name], **value}}


def exported(file, *regions, image="/data/upload/3/0a1b2c3d-03.png", times=1):
    task = {"data": {"image": image}, "annotations": [{"result": regions}] * times}
    file.write_text(json.dumps([task, {"data": {"image": "04.png"}, "annotations": []}]))
    return file


def test_label_studios_polygons_and_brushes_are_merged_with_a_folder(read, tmp_path):
    stroke = np.zeros((48, 64), bool)
    stroke[10:12] = True
    left = region("polygonlabels", "Sky", points=[[0, 0], [49, 0], [49, 100], [0, 100]])
    brush = region("brushlabels", "box", rle=label_studio.encode(stroke))
    export, expected = exported(tmp_path / "a.json", left, brush), np.full((48, 64), 255, np.uint8)
    expected[40:, 50:] = 1
    save(tmp_path / "more/03.png", expected)
    expected[:, :32], expected[stroke] = 0, 2
    np.testing.assert_equal(read(export, tmp_path / "more"), {"images/03.png": expected})
    save(tmp_path / "more/03.png", np.ones((48, 64), np.uint8))
    with pytest.raises(fieldfit.InputError, match=r"different masks of images/03\.png"):
        read(export, tmp_path / "more")


def test_a_brush_with_literal_runs_is_decoded():
    # Two pixels: a literal run of the values 0, 0, 0, 200, and then four zeros.
    bits = f"{8:032b}00111" + "0010001101111111" + f"000011{200:032b}" + "100011" + "0" * 15
    stream = np.packbits([int(bit) for bit in bits]).tolist()
    assert label_studio.decode(stream, 1, 2).tolist() == [[True, False]]


SQUARE = {"points": [[0, 0], [50, 0], [50, 50]]}


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: exported(f, region("polygonlabels", "bx", **SQUARE)), "label 'bx'.*box"),
        (lambda f: exported(f, region("rectanglelabels", "box", x=1)), "brushes or polygons"),
        (lambda f: exported(f, region("polygonlabels", "box", **SQUARE), times=2), "2 annotations"),
        (
            lambda f: exported(f, region("polygonlabels", "box", **SQUARE), image="x.png"),
            "no frame",
        ),
        (lambda f: exported(f, region("brushlabels", "box", rle=[0, 0])), "export the project"),
        (exported, "no masks that a person drew"),
        (lambda f: f.write_text("path,label") and f.rename(f.with_suffix(".csv")), "is no folder"),
        (lambda f: f.write_text("no zip") and f.rename(f.with_suffix(".zip")), "In CVAT, export"),
    ],
)
def test_a_faulty_export_is_refused(read, tmp_path, write, message):
    with pytest.raises(fieldfit.InputError, match=message):
        read(write(tmp_path / "export.json"))


def test_a_few_frames_without_masks_leave_the_model_as_it_is(segmenter, tmp_path):
    site = write_scenes(tmp_path / "site", 3, seed=5, light=0.5)
    run = fieldfit.adapt(segmenter, site, out=tmp_path / "run")
    assert json.loads((run.path / "run.json").read_text())["choices"]["candidate"] == "source"
    assert "it takes 6 frames" in run.reasons[1]
    assert not run.predictions["changed"].any()


@pytest.mark.parametrize("method", ["auto", "teacher"])
def test_a_run_that_is_made_to_lose_is_never_better(
    segmenter, scenes, tmp_path, monkeypatch, method
):
    at_random = lambda self, batch: Targets(torch.randint(3, (len(self._bank.read(batch)),)))  # noqa: E731
    monkeypatch.setattr(Thresholds, "targets", at_random)
    site = write_scenes(tmp_path / "site", 12, seed=5)
    for name in ("00", "01", "02"):
        save(tmp_path / f"masks/{name}.png", true_mask(site, f"images/{name}.png"))
    options = {"method": method, "epochs": 6, "rate": 0.3 if method == "auto" else 0.03}
    for labels in (None, tmp_path / "masks"):
        run = fieldfit.adapt(segmenter, site, labels=labels, **options)
        lead = fieldfit.evaluate(run, scenes / "day", against=segmenter)["against"]["difference"]
        assert run.verdict != "better" or lead > 0
        if method == "auto" and labels:  # the spoilt candidate is passed over
            assert lead > -0.05


def test_held_out_parts_never_teach_and_no_class_is_held_out_whole():
    masks = np.zeros((5, 50, 50), np.uint8)
    masks[0, :4, :4] = 1
    taught, held, whole, _ = split_masks(KnownLabels(torch.arange(5), *[None] * 3, masks))
    assert whole.tolist() == [False, True, False, False, False]
    assert taught.indices.tolist() == [0, 2, 3, 4]
    taught, held = (np.stack([each.masks[i] for i in range(5)]) for each in (taught, held))
    assert ((taught == 255) != (held == 255)).all()
    assert (np.minimum(taught, held) == masks).all()
    assert (taught[0, :4, :4] == 1).all()
    assert (held != 255).mean((1, 2)) == pytest.approx([0.1, 1, 0.1, 0.1, 0.1], abs=0.01)


def test_a_mask_that_owes_nothing_to_a_draft_is_held_out_first():
    masks = np.zeros((5, 50, 50), np.uint8)
    masks[1, 10:] = 255
    split = split_masks(KnownLabels(torch.arange(5), *[None] * 3, masks, {0: masks[0]}))
    assert split.complete.tolist() == [False, False, True, True, True]
    assert split.whole.tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(("changed", "verdict"), [(10, "better"), (60, "unclear")])
def test_masks_that_do_not_explain_the_change_prove_no_gain(segmenter, changed, verdict):
    model, logits = fieldfit.load(segmenter), torch.eye(3)[torch.arange(100) % 3]
    moved = torch.cat([logits[:changed].roll(1, 1), logits[changed:]])
    run = Comparison(*(Predicted(model, Outputs(each)) for each in (logits, moved)))
    source, adapted = (
        np.array([[[right + k] * 3, [100] * 3, [100] * 3] for k in range(5)]) for right in (85, 95)
    )
    found = assess_with_masks(run, source, adapted, np.arange(5) == 0, None)
    assert found.verdict.verdict == verdict


def test_a_model_is_no_surer_for_losing_a_thin_class():
    sharp, lost = torch.full((2, 1, 1, 100, 1), 0.02)
    sharp[:, :, :5], lost[:] = 0.7, 0.001
    sharp, lost = (torch.cat([1 - each, each], 1) for each in (sharp, lost))
    assert lost.amax(1).mean() > sharp.amax(1).mean()
    assert teacher.sureness(lost) < teacher.sureness(sharp)


def test_a_thin_class_survives_the_smaller_views():
    labels = torch.zeros(1, 64, 64, dtype=torch.long)
    labels[:, 10:12], labels[:, 32:] = 1, 2
    logits = torch.nn.functional.one_hot(labels).permute(0, 3, 1, 2).float()
    assert teacher.thin_classes(logits, (64, 64)).tolist() == [False, True, False]


def test_a_sheet_of_frames_gives_an_interval_and_a_comparison(segmenter, site, first, tmp_path):
    paths = fieldfit.sample(segmenter, site, out=tmp_path / "sheet", count=8)["path"]
    assert len(list((tmp_path / "sheet/frames").iterdir())) == 8
    for path in paths:
        save(tmp_path / "masks" / path, true_mask(site, path))
    scores = fieldfit.evaluate(first, site, labels=tmp_path / "masks", against=segmenter)
    whole = [fieldfit.evaluate(model, site)["miou"] for model in (first, segmenter)]
    assert scores["frames"] == 8
    assert scores["miou_interval"][0] < whole[0] < scores["miou_interval"][1]
    assert scores["against"]["interval"][0] < whole[0] - whole[1] < scores["against"]["interval"][1]
    (tmp_path / "masks" / paths[0]).unlink()
    assert fieldfit.evaluate(first, site, labels=tmp_path / "masks")["miou_interval"] is None


def test_a_scale_stays_with_the_model(segmenter, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher, "_best_scale", lambda *_: 0.25)
    random = np.random.default_rng(0)
    for index in range(6):
        frame, mask = (each.repeat(4, 0).repeat(4, 1) for each in scene(random, light=0.5))
        save(tmp_path / f"site/images/{index}.png", frame)
        save(tmp_path / f"site/masks/{index}.png", mask)
    run = fieldfit.adapt(segmenter, tmp_path / "site", out=tmp_path / "run", epochs=3)
    model, sides = fieldfit.load(tmp_path / "run"), []
    model.network.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[2:]))
    assert fieldfit.evaluate(model, tmp_path / "site")["miou"] > 0.6
    assert set(sides) == {(48, 64)}
    assert "0.25 times their size" in run.warnings[-1]
    assert Image.open(tmp_path / "run/masks/images/0.png").size == (256, 192)
