"""A person's masks for some frames, as a folder or as a tool's export, and whose they are."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from PIL import Image

from fieldfit._core.errors import InputError, listed
from fieldfit._core.output_folder import is_output_folder, unedited_outputs
from fieldfit._core.progress import log
from fieldfit._data.folders import frame_stem, frames_and_masks, search
from fieldfit._data.labels.matching import loose_path
from fieldfit._data.listing import listing_of
from fieldfit._tables.class_lists import ClassList, read_class_list
from fieldfit._tables.class_names import match_class
from fieldfit._tasks.segmentation import layouts
from fieldfit._tasks.segmentation.annotation import cvat, label_studio, labelme
from fieldfit._tasks.segmentation.layouts import LabelledFrames
from fieldfit._tasks.segmentation.maps import flat_names, mask_names

_CITYSCAPES_MASK, _CITYSCAPES_FRAME = "_gtFine_labelIds", "_leftImg8bit"
_KINDS = (
    "Give a folder of masks or of labelme's files, CVAT's export as a zip file, or Label Studio's "
    "as JSON."
)
_NO_SHAPE = "no shape"
_UNLABELLED = (cvat.UNDRAWN, _NO_SHAPE, "unlabelled", "unlabeled", "ignore", "void")


class DrawnMasks:
    """`files` has the mask of each of the `frames` that has one, by its place among them.

    An export is unpacked, and its files last as long as this object.
    """

    def __init__(
        self, source: Path, frames: Sequence[str], classes: Sequence[str], where: object
    ) -> None:
        self._source, self._frames, self._model_classes = source, frames, classes
        self._scratch = tempfile.TemporaryDirectory()
        self._classes: ClassList | None = None
        self._dropped: tuple[str, ...] = ()
        if not source.exists():
            raise InputError(f"{source} does not exist. {_KINDS}")
        if source.is_file() and unedited_outputs([source]):
            raise self._own_masks()
        self.exported = source.is_file() or (source / cvat.LABELMAP).is_file()
        if not (named := self._named()):
            raise InputError(f"{source} holds no masks that a person drew. {_KINDS}")
        self.files = self._matched(named, where)

    def of(self, places: Iterable[int]) -> LabelledFrames:
        places = list(places)
        listing = listing_of(self._source, [self._frames[place] for place in places])
        files = [self.files[place] for place in places]
        return LabelledFrames(listing, files, self._classes, dropped=self._dropped)

    def _own_masks(self) -> InputError:
        return InputError(
            f"{self._source} holds a model's own masks. Give masks that a person drew or corrected."
        )

    def _named(self) -> list[tuple[str, Path]]:
        """Each mask, with the name that should lead to its frame."""
        source, scratch = self._source, Path(self._scratch.name)
        if source.is_dir():
            return self._in_folder(source)
        if source.suffix.lower() == ".zip":
            return self._in_folder(cvat.unpack(source, scratch))
        if source.suffix.lower() != ".json":
            raise InputError(f"{source} is no folder, and the model segments frames. {_KINDS}")
        if labelme.shape_files([source]):
            self._classes = ClassList(tuple(self._model_classes))
            return [(source.name, source)]
        named: list[tuple[str, Path]] = []
        for name, mask in label_studio.read_export(source, self._model_classes):
            named.append((name, scratch / f"{len(named)}.png"))
            Image.fromarray(mask).save(named[-1][1])
        names, unused = tuple(self._model_classes), frozenset({255})
        self._classes = ClassList(names, None, tuple(range(len(names))), unused)
        return named

    def _in_folder(self, folder: Path) -> list[tuple[str, Path]]:
        in_bare_run = (folder.parent / "run.json").is_file() and not is_output_folder(folder.parent)
        if (folder / "run.json").is_file() or (in_bare_run and folder.name.endswith("masks")):
            raise self._own_masks()
        if pair := frames_and_masks(folder):
            folder = pair[1]
        elif (folder / cvat.MASKS).is_dir():
            folder /= cvat.MASKS
        found = search(folder)
        if shapes := labelme.shape_files(found.others):
            self._classes = ClassList(tuple(self._model_classes))
            return [(file.relative_to(folder).as_posix(), file) for file in shapes]
        files = [file for file in found.masks if file.is_file()] or found.images
        files = [file for file in files if file.stem.endswith(_CITYSCAPES_MASK)] or files
        if not files:
            return []
        if files[0].name.startswith("task-") and "-annotation-" in files[0].name:
            raise InputError(
                f"{self._source} holds Label Studio's PNG export, which does not say which frame "
                "a file belongs to. Export the project as JSON."
            )
        if (own := unedited_outputs(files)) and not (files := [f for f in files if f not in own]):
            raise self._own_masks()
        self._read_classes(folder, files)
        return [(file.relative_to(folder).as_posix(), file) for file in files]

    def _read_classes(self, folder: Path, files: Sequence[Path]) -> None:
        """They are found as for a labelled folder."""
        above = folder.resolve().parents
        in_labelled_folder = frames_and_masks(folder.resolve().parent) is not None
        file = layouts.class_file(folder, *above[: 2 if in_labelled_folder else 1])
        is_gta5 = not file and in_labelled_folder and layouts.looks_like_gta5(folder, files)
        if is_gta5 or files[0].stem.endswith(_CITYSCAPES_MASK):
            self._classes = layouts.CITYSCAPES_CLASSES
        elif file is not None:
            self._classes = read_class_list(file)
        if file is not None and file.name == cvat.LABELMAP and self._classes is not None:
            self._dropped, names = _UNLABELLED, self._classes.names
            own = match_class(cvat.UNDRAWN, self._model_classes)
            if own is not None and self._model_classes[own] in {*names} - {cvat.UNDRAWN}:
                names = tuple(_NO_SHAPE if name == cvat.UNDRAWN else name for name in names)
                self._classes = replace(self._classes, names=names)
            elif own is not None:
                log.warning(
                    f"{self._source}: CVAT saves all pixels that no shape covers as "
                    f"'{cvat.UNDRAWN}', which is a class here. That suits whole masks only."
                )

    def _matched(self, named: Sequence[tuple[str, Path]], where: object) -> dict[int, Path]:
        """A mask has its frame's path, with any extension, and may leave out leading folders."""
        whole, endings = defaultdict(set), defaultdict(set)
        for names in (self._frames, mask_names(self._frames), flat_names(self._frames)):
            for place, name in enumerate(names):
                parts = _parts(name)
                whole[parts].add(place)
                for start in range(len(parts)):
                    endings[parts[start:]].add(place)
        files: dict[int, Path] = {}
        shown: dict[Path, object] = {}
        for name, file in named:
            shown[file] = f"{name} in {self._source}" if self._source.is_file() else file
            parts = _parts(name.replace(_CITYSCAPES_MASK, _CITYSCAPES_FRAME))
            forms = [parts, (*parts[:-1], frame_stem(parts[-1]))]
            if self.exported:  # a tool may put folders of its own in front
                forms += [parts[start:] for start in range(1, len(parts))]
            places = next(filter(None, (whole[form] or endings[form] for form in forms)), set())
            if len(frames := sorted({self._frames[place] for place in places})) != 1:
                problem = f"could be the mask of {listed(frames)}" if frames else "matches no frame"
                raise InputError(
                    f"{shown[file]} {problem} of {where}. Give it its frame's path, which looks "
                    f"like '{self._frames[0]}', or move it away."
                )
            for place in places:
                if files.setdefault(place, file) != file:
                    raise InputError(
                        f"{shown[files[place]]} and {shown[file]} are masks of one frame. Keep one."
                    )
        return files


def _parts(path: str) -> tuple[str, ...]:
    name = PurePosixPath(loose_path(path))
    return (*name.parent.parts, name.stem)
