"""Ground truth from COCO, YOLO and MOT label files, with its classes under the model's labels."""

import logging
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from camloom.diagnose.evaluation.classes import ClassMatcher
from camloom.errors import ArgumentError, one_line, quoted
from camloom.files import YAML_SUFFIXES, read_text
from camloom.heads.labels import names_of, read_lines

log = logging.getLogger("camloom")
MAX_BYTES = 1 << 30
_NAME_FILES = ("classes.txt", "_darknet.labels", "obj.names", "classes.names", "data.yaml", "dataset.yaml")
_DISTRACTORS = (2, 7, 8, 12)  # MOTChallenge's person on a vehicle, static person, distractor and reflection


class TrueBox(NamedTuple):
    label: str
    box_xywh: Sequence[float]
    is_crowd: bool = False  # it need not be found, and what is found on it does not count
    track_id: int = 0


@dataclass
class GroundTruth:
    """`frames` is keyed by the position in the source, from 0. Without tracks, only those frames are labelled."""

    frames: dict[int, list[TrueBox]]
    labels: set[str] | None  # the model's labels that were annotated; None is all of them
    sizes: dict[int, tuple[float, float]]  # the width and height that a frame's boxes refer to, where that is stated
    has_tracks: bool = False


def locate(path: Path) -> tuple[str, Path]:
    """The format, and the file or folder that holds the labels."""
    if not os.path.exists(path):  # noqa: PTH110 - this never raises
        raise ArgumentError(f'the truth "{path}" does not exist; check the path')
    if path.is_dir():
        files = [file for file in (path / "gt" / "gt.txt", path / "gt.txt") if file.is_file()]
        return ("MOT", files[0]) if files else ("YOLO", path)
    suffix = path.suffix.lower()
    if suffix == ".json":
        return "COCO", path
    if suffix in YAML_SUFFIXES:
        return "YOLO", path
    if suffix not in (".txt", ".csv"):
        raise ArgumentError(
            f'the truth "{path}" is in no known format; give a COCO .json, a folder of YOLO labels or a MOT gt.txt'
        )
    # One picture's YOLO file has spaces, and fractions where MOT has a track id and pixels.
    first = next(_rows(path), (0, []))[1]
    is_yolo = "," not in read_text(path, "the truth", MAX_BYTES) and all(abs(x) <= 2 for x in first[1:5])
    return "YOLO" if is_yolo else "MOT", path


def _rows(path: Path) -> Iterator[tuple[str, list[float]]]:
    """Each line's numbers, with its place for a message."""
    for number, line in enumerate(read_text(path, "the truth", MAX_BYTES).split("\n"), 1):
        fields, place = re.findall(r'[^\s,;"]+', line.partition("#")[0]), f'line {number} of "{path}"'
        if not fields or (number == 1 and fields[0].lower().startswith("frame")):  # a spreadsheet's header
            continue
        try:
            values = [float(field) for field in fields]
        except ValueError:
            values = [math.nan]
        if not all(map(math.isfinite, values)):
            raise ArgumentError(f"{place} is {quoted(line)}; a label's line holds only numbers")
        yield place, values


class _CocoImage(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _CocoCategory(msgspec.Struct):
    id: int | str
    name: str


class _CocoAnnotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = False
    ignore: bool | None = False


class _CocoFile(msgspec.Struct):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def read_coco(path: Path, pictures: list[Path], classes: ClassMatcher) -> GroundTruth:
    try:
        file = msgspec.json.decode(read_text(path, "the truth", MAX_BYTES), type=_CocoFile, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ArgumentError(
            f'the truth "{path}" is no COCO file with images, annotations and categories: {one_line(error)}'
        ) from None
    images = _coco_images(path, file.images, pictures)
    places = {str(image.id): index for index, image in images.items()}
    known, names = Counter(str(x.id) for x in file.images), {str(x.id): x.name for x in file.categories}
    if twice := [key for key in places if known[key] > 1]:
        raise ArgumentError(f'the truth "{path}" has several images with the id {twice[0]}; give each its own')
    frames: dict[int, list[TrueBox]] = {index: [] for index in images}
    for number, each in enumerate(file.annotations):
        image, category, place = str(each.image_id), str(each.category_id), f'annotations[{number}] of "{path}"'
        if category not in names or image not in known:
            what = f"category_id {category}" if image in known else f"image_id {image}"
            raise ArgumentError(f"{place} has the {what}, which the file does not list; export it again")
        if image in places and (label := classes.by_name(names[category])):
            _check_size(place, each.bbox)
            frames[places[image]].append(TrueBox(label, each.bbox, bool(each.iscrowd or each.ignore)))
    sizes = {index: (x.width, x.height) for index, x in images.items() if x.width and x.height}
    return GroundTruth(frames, classes.among(names.values()), sizes)


def _coco_images(path: Path, images: list[_CocoImage], pictures: list[Path]) -> dict[int, _CocoImage]:
    """By the file's name. Its folders matter only where several have that name."""
    by_name, matched = defaultdict(list), {}
    for image in images:
        image.file_name = image.file_name.replace("\\", "/")
        by_name[image.file_name.rpartition("/")[2]].append(image)
    shared = Counter(picture.name for picture in pictures)
    for index, picture in enumerate(pictures):
        fitting = by_name.get(picture.name, [])
        if fitting and max(len(fitting), shared[picture.name]) > 1:
            fitting = [x for x in fitting if "/" in x.file_name and str(picture).endswith(f"/{x.file_name}")]
            if len(fitting) != 1:
                raise ArgumentError(f'several pictures are named "{picture.name}"; give each a name of its own')
        if fitting:
            matched[index] = fitting[0]
    if not matched:
        raise ArgumentError(f'the truth "{path}" lists none of the pictures, such as "{pictures[0].name}"; check both')
    if len(matched) < len(pictures):
        log.warning("%d of the pictures are not in the truth, and are left out", len(pictures) - len(matched))
    if len(matched) < len(images):
        log.info("%d of the truth's pictures are not in the source, and are left out", len(images) - len(matched))
    return matched


def _check_size(place: str, box_xywh: Sequence[float]) -> None:
    if not (all(map(math.isfinite, box_xywh)) and min(box_xywh[2:]) >= 0):
        raise ArgumentError(f"{place} has a box of {box_xywh[2]:g} by {box_xywh[3]:g}; a size cannot be negative")


def read_yolo(path: Path, pictures: list[Path], classes: ClassMatcher) -> GroundTruth:
    """`path` is a folder of labels, a data set's folder or YAML file, or one picture's labels."""
    files = _yolo_files(path, pictures)
    folder = next(filter(None, files)).absolute().parent
    nearby = (place / name for place in (folder, *folder.parents[:2]) for name in _NAME_FILES)
    name_file = path if path.suffix.lower() in YAML_SUFFIXES else next(filter(Path.is_file, nearby), None)
    names = _names(name_file)
    is_pose = name_file is not None and "kpt_shape" in read_text(name_file, "the class names")
    frames: dict[int, list[TrueBox]] = {index: [] for index in range(len(pictures))}
    for index, file in enumerate(files):
        for place, row in _rows(file) if file else ():
            box = _yolo_box(place, row, is_pose)
            if label := classes.by_number(place, row[0], names):
                frames[index].append(TrueBox(label, box))
    if missing := files.count(None):
        log.info("%d of the pictures have no label file, and count as having no objects", missing)
    return GroundTruth(frames, classes.among(names) if names else None, dict.fromkeys(frames, (1, 1)))


def _yolo_files(path: Path, pictures: list[Path]) -> list[Path | None]:
    if path.is_file() and path.suffix.lower() not in YAML_SUFFIXES:
        if len(pictures) > 1:
            raise ArgumentError(f'the truth "{path}" holds one picture\'s labels at most; give the folder of labels')
        return [path]
    stem, count = Counter(picture.stem for picture in pictures).most_common(1)[0]
    if count > 1:
        raise ArgumentError(f'{count} pictures would share the label file "{stem}.txt"; give each a name of its own')
    root, split = path if path.is_dir() else path.parent, pictures[0].parent
    inside = ("", split.name, f"labels/{split.name}", f"{split.parent.name}/labels", "labels")
    for folder in (root / name for name in inside):
        files = [folder / f"{picture.stem}.txt" for picture in pictures]
        if any(present := list(map(os.path.lexists, files))):
            return [file if is_there else None for file, is_there in zip(files, present, strict=True)]
    raise ArgumentError(
        f'the truth "{path}" has no label file for any picture, such as "{pictures[0].stem}.txt"; '
        "give the folder of YOLO labels, or a COCO or MOT file itself"
    )


def _names(file: Path | None) -> list[str]:
    if file is None:
        return []
    log.info('the truth\'s class names are those of "%s"', file)
    return list(names_of(read_lines(file)))


def _yolo_box(place: str, row: list[float], is_pose: bool) -> list[float]:
    """A row has a box, a box and keypoints, or an outline, whose bounds are taken."""
    flags, is_odd = set(row[7::3]), len(row) % 2
    has_keypoints = len(row) > 6 and (
        is_pose or (len(row) % 3 == 2 and flags <= {0, 1, 2} and (2 in flags or not is_odd))
    )
    if len(row) == 5 or has_keypoints:
        x, y, width, height = row[1:5]
        box = [x - width / 2, y - height / 2, width, height]
    elif len(row) >= 7 and is_odd:
        xs, ys = row[1::2], row[2::2]
        box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    else:
        raise ArgumentError(f"{place} has {len(row)} numbers; a YOLO label is: class x_center y_center width height")
    if max(map(abs, box)) > 1.5:  # a box may reach a little beyond its picture
        raise ArgumentError(f"{place} seems to be in pixels; YOLO labels are in fractions of the picture, from 0 to 1")
    _check_size(place, box)
    return box


def read_mot(path: Path, classes: ClassMatcher) -> GroundTruth:
    """Rows count as they do in MOTChallenge, unless a labels.txt names their classes, as CVAT's does."""
    rows = list(_rows(path))
    names = _names(file if (file := path.with_name("labels.txt")).is_file() else None)
    # In MOT15's ten columns, the eighth is a place in the world.
    numbers = [row[7] if len(row) in (8, 9) else 1 for _, row in rows]
    flagged = [len(row) < 7 or row[6] != 0 for _, row in rows]
    counted = {number for number, flag in zip(numbers, flagged, strict=True) if flag}
    if not names and len(counted) > 1:
        log.warning("the truth has several classes, and only class 1 counts; name them in a labels.txt beside it")
        counted = {1}
    label = "" if names else classes.for_unnamed()
    frames: dict[int, list[TrueBox]] = {}
    seen: set[tuple[float, float]] = set()
    for (place, row), number, flag in zip(rows, numbers, flagged, strict=True):
        _check_mot(place, row)
        boxes = frames.setdefault(int(row[0]) - 1, [])
        own = classes.by_number(place, number, names, first=1) if names else label
        if own and flag and (names or number in counted):
            if row[1] < 0 or (row[0], row[1]) in seen:
                raise ArgumentError(
                    f"{place} has the track id {row[1]:g}; each object of a frame needs its own, from 0"
                )
            seen.add((row[0], row[1]))
            boxes.append(TrueBox(own, row[2:6], False, int(row[1])))
        elif own and not names and number in _DISTRACTORS and number not in counted:
            boxes.append(TrueBox(own, row[2:6], True))
    return GroundTruth(frames, classes.among(names) if names else {label}, {}, has_tracks=True)


def _check_mot(place: str, row: list[float]) -> None:
    if not (6 <= len(row) <= 10 and row[0].is_integer() and row[1].is_integer()):
        raise ArgumentError(f"{place} is no MOT label, which is: frame,id,left,top,width,height,flag,class,visibility")
    if row[0] < 1:
        raise ArgumentError(f"{place} has the frame {row[0]:g}, but MOT's frames count from 1; add 1 to each")
    _check_size(place, row[2:6])
