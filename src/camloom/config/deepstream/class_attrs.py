"""An nvinfer config's thresholds and filters, for all classes and for each."""

import re
from collections.abc import Mapping
from typing import Any

from camloom.config.deepstream.group import Group
from camloom.config.filters import ALL, DEFAULTS
from camloom.ops.decode_yolo import MAX_CLASS_ID
from camloom.settings.kinds import NO_LIMIT

PREFIX = "class-attrs-"
_NVINFERS = {"pre-cluster-threshold": 0.2, "nms-iou-threshold": 0.3}
_FORCED: dict[int | None, dict[str, float]] = {  # by cluster mode; 0 is as in nvinfer's usual build, without OpenCV
    0: {"nms-iou-threshold": 0.5, "topk": 20},
    4: {"nms-iou-threshold": 1.0, "post-cluster-threshold": 0},
}
_PIXELS = (
    "detected-min-h",
    "detected-min-w",
    "detected-max-h",
    "detected-max-w",
    "roi-top-offset",
    "roi-bottom-offset",
)


def detector_settings(keys: Group, groups: Mapping[str, Group], mode: int | None, count: int) -> dict[str, Any]:
    """`mode` is the cluster mode, or None where nvinfer does not parse, so that its defaults do not apply."""
    forced = _FORCED.get(mode, {})
    classes = count if mode is not None else 0
    stated = {_class_of(x, classes): _read(x, forced) for name, x in groups.items() if name.startswith(PREFIX)}
    shared = ({} if mode is None else _NVINFERS) | stated.pop(None, {}) | forced
    for class_id in keys.integers("filter-out-class-ids"):
        if class_id < (count or MAX_CLASS_ID):
            stated.setdefault(class_id, {})["topk"] = 0
    usual = _rule(shared)
    filters = {ALL: _beyond(usual, DEFAULTS | {"score": usual.get("score"), "iou": usual.get("iou")})}
    if keys.flag("crop-objects-to-roi-boundary"):
        filters[ALL]["clip"] = True
    for class_id, own in sorted(stated.items()):
        # What a class states stays, even if it equals the shared value, which a flag may replace.
        others = {key: value for key, value in usual.items() if key not in _rule(own).keys() & {"score", "iou"}}
        filters[f"#{class_id}"] = _beyond(_rule(shared | own), others)
    values = {key: usual[key] for key in ("score", "iou") if key in usual}
    return values | {"filters": {name: rule for name, rule in filters.items() if rule} or None}


def _class_of(group: Group, count: int) -> Any:
    suffix, most = group.name.removeprefix(PREFIX), min(count or MAX_CLASS_ID, MAX_CLASS_ID)
    if suffix == "all":
        return None
    if not re.fullmatch("[0-9]{1,9}", suffix) or int(suffix) >= most:
        raise group.refusal(None, f"names no class; end it in all, or in an id below {most} (num-detected-classes)")
    return int(suffix)


def _read(group: Group, forced: Mapping[str, float]) -> dict[str, float]:
    group.ignore("cluster-mode sets it aside", *forced)
    group.ignore("they tune other kinds of clustering", "eps", "group-threshold", "minBoxes", "dbscan-min-score")
    group.ignore("camloom chooses its own colours", "border-color", "bg-color")
    values = {key: group.number(key, 0, 0) for key in ("threshold", "pre-cluster-threshold", "post-cluster-threshold")}
    values["nms-iou-threshold"] = group.number("nms-iou-threshold", 0, 0, 1)
    values |= {key: min(group.integer(key), int(NO_LIMIT)) for key in ("topk", *_PIXELS)}
    group.finish()
    # Of "threshold" and its newer name, the later line holds.
    order = sorted((key for key in values if key in group and key not in forced), key=lambda x: group.entries[x].line)
    return {"pre-cluster-threshold" if key == "threshold" else key: values[key] for key in order}


def _rule(attributes: Mapping[str, float]) -> dict[str, Any]:
    """Suppression never lets a lower score decide on a higher one, so the two thresholds come to their maximum."""
    low_h, low_w, high_h, high_w, top, bottom = (attributes.get(key, 0) for key in _PIXELS)
    rule: dict[str, Any] = {"top_k": attributes.get("topk", NO_LIMIT), "min_size": (low_h, low_w)}
    rule |= {"max_size": (high_h or NO_LIMIT, high_w or NO_LIMIT), "bands": (top, bottom)}
    if "pre-cluster-threshold" in attributes or attributes.get("post-cluster-threshold"):
        score = max(attributes.get(f"{when}-cluster-threshold", 0) for when in ("pre", "post"))
        rule |= {"score": min(score, 1.0)} | ({"top_k": 0} if score > 1 else {})
    return rule | ({"iou": attributes["nms-iou-threshold"]} if "nms-iou-threshold" in attributes else {})


def _beyond(rule: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in rule.items() if value != usual.get(key)}
