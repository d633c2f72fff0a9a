"""An nvinfer config as camloom's settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from camloom.config.deepstream import class_attrs, label_file, model_file, preprocessing
from camloom.config.deepstream.report import KeyReport
from camloom.config.deepstream.syntax import read_groups
from camloom.errors import ArgumentError, quoted
from camloom.heads import head_named
from camloom.settings.kinds import NO_LIMIT

_DETECTOR, _CLASSIFIER, _SEGMENTATION, _INSTANCES, _UNPARSED = 0, 1, 2, 3, 100
_PARSER_KEYS = {
    _DETECTOR: "parse-bbox-func-name",
    _CLASSIFIER: "parse-classifier-func-name",
    _INSTANCES: "parse-bbox-instance-mask-func-name",
}
# DeepStream-Yolo's parser has kept its name through four layouts, so the model's outputs must tell.
_PARSERS: dict[int, dict[str, str | None]] = {
    _DETECTOR: {
        "": "detectnet",
        "NvDsInferParseCustomResnet": "detectnet",
        "NvDsInferParseYolo": None,
        "NvDsInferParseYoloCuda": None,
    },
    _CLASSIFIER: {"": "classifier", "NvDsInferClassiferParseCustomSoftmax": "classifier"},
}
_OBJECT_SIZES = [f"input-object-{end}-{side}" for end in ("min", "max") for side in ("height", "width")]
_CROP_KEYS = ("operate-on-gie-id", "operate-on-class-ids", "secondary-reinfer-interval", *_OBJECT_SIZES)
_DETECTOR_KEYS = "num-detected-classes cluster-mode enable-dbscan filter-out-class-ids crop-objects-to-roi-boundary"
_MOST_OBJECTS, _MOST_CROP_OBJECTS = 1000, 100  # nvinfer has no limit but topk
_USUAL_FPS = 30
_IRRELEVANT = {
    "batches vary with the load, up to --batch": "batch-size force-implicit-batch-dim",
    "they steer TensorRT's builder": "int8-calib-file workspace-size strongly-typed output-io-formats enable-dla "
    "use-dla-core layer-device-precision engine-create-func-name tlt-model-key uff-input-blob-name max-gpu-mem-per "
    "warmup-engine",
    "no C++ parser is called": "custom-lib-path parse-segmentation-func-name",
    "the head finds its outputs": "output-blob-names",
    "they manage DeepStream's buffers": "output-tensor-meta disable-output-host-copy tensor-meta-pool-size "
    "auto-inc-mem scaling-compute-hw classifier-async-mode stabilize-buffer-count dynamic-properties classifier-type",
    "masks come from the head": "segmentation-threshold segmentation-output-order output-instance-mask",
    "they debug nvinfer; camloom check compares tensors": "raw-output-file-write dump-input-tensor "
    "dump-output-tensor overwrite-input-tensor overwrite-output-tensor ip-tensor-file op-tensor-files",
}


class Nvinfer:
    """In each method, `given` holds the settings that override the file's. They decide what must be refused."""

    def __init__(self, path: Path, report: KeyReport) -> None:
        self._groups = read_groups(path, report)
        if "property" not in self._groups:
            is_app = "primary-gie" in self._groups
            advice = "it is deepstream-app's, so give it in place of the sources" if is_app else "is it the right file?"
            raise ArgumentError(f'"{path}" is no nvinfer config, since it has no [property] group; {advice}')
        self.keys = keys = self._groups["property"]
        self.on_crops = keys.integer("process-mode", 1, 1, 2) == 2
        self.attaches_tensors = keys.flag("output-tensor-meta")
        old = keys.integer("is-classifier") if "network-type" in keys else int(keys.flag("is-classifier"))
        self._type = keys.integer("network-type", old)
        if self._type not in (*_PARSER_KEYS, _SEGMENTATION, _UNPARSED):
            raise keys.refusal("network-type", f"is {self._type}; use 0, 1, 2, 3 or 100")
        # People call a detector a classifier to get at its tensors, since that parser does no harm.
        self._may_classify = self._type == _CLASSIFIER and self.attaches_tensors
        if self._may_classify and not keys.text(_PARSER_KEYS[_CLASSIFIER]):
            self._type = _UNPARSED
        self.parses = self._type in (_DETECTOR, _INSTANCES)

    @property
    def unique_id(self) -> int | None:
        return self.keys.integer("gie-unique-id") or None

    def for_probe(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """What decoding needs. The other keys are nvinfer's own business."""
        return preprocessing.geometry(self.keys) | self._decoding(given, _MOST_OBJECTS)[0]

    def as_first(self, given: Mapping[str, Any]) -> dict[str, Any]:
        keys = self.keys
        values, *others = self._model(given, _MOST_OBJECTS)
        if others:
            keys.warn(label_file.KEY, "names several outputs, and on whole frames one is read; --output chooses it")
        if self.on_crops:
            keys.warn("process-mode", "is for objects, but as the first model it runs on whole frames")
        keys.ignore("they are for a model on objects", *_CROP_KEYS, "classifier-threshold")
        if interval := keys.integer("interval"):
            values["interval"] = interval
        if gpu := keys.integer("gpu-id"):
            values["device"] = f"cuda:{gpu}"
        self._finish()
        return values

    def as_crop_models(self, given: Mapping[str, Any], of: str | None, tracked: bool) -> list[dict[str, Any]]:
        """One for each output of a classifier that has labels."""
        keys = self.keys
        models, shared = self._model(given, _MOST_CROP_OBJECTS), {"of": of}
        low_h, low_w, high_h, high_w = (min(keys.integer(key), NO_LIMIT) for key in _OBJECT_SIZES)
        options: dict[str, Any] = {
            "classes": [f"#{class_id}" for class_id in keys.integers("operate-on-class-ids")] or None,
            "min_size": [low_h, low_w] if low_h or low_w else None,
            "max_size": [high_h or NO_LIMIT, high_w or NO_LIMIT] if high_h or high_w else None,
        }
        if self._type == _CLASSIFIER or ("classifier-threshold" in keys and keys.number("classifier-threshold", 0) < 1):
            options["score"] = None if self.parses else keys.number("classifier-threshold", 0, 0, 1)
        if of or not tracked:
            keys.ignore("it runs on every object that it is given", "secondary-reinfer-interval")
        elif "secondary-reinfer-interval" in keys:
            options["every"] = every = round((keys.integer("secondary-reinfer-interval") + 1) / _USUAL_FPS, 3)
            keys.warn("secondary-reinfer-interval", f"counts frames; it is taken as {every:g} s, for {_USUAL_FPS} fps")
        elif self.parses:
            options["every"] = 0
        keys.ignore("a crop model follows the first model", "interval", "gpu-id")
        self._finish()
        shared |= {key: value for key, value in options.items() if value is not None}
        return [model | shared for model in models]

    def _model(self, given: Mapping[str, Any], most: int) -> list[dict[str, Any]]:
        keys = self.keys
        model = model_file.model_of(keys, given)
        graph = model_file.graph_of(model)
        if self._may_classify and (model_file.classifies(graph) if graph else label_file.is_a_classifiers(keys)):
            self._type = _CLASSIFIER
        decodings = self._decoding(given, most)
        inputs = preprocessing.geometry(keys) | preprocessing.pixels(keys, given)
        engine = model_file.engine_settings(keys, graph) | model_file.plugin_settings(keys, model, graph, given)
        return [{"model": model, **decoding, **inputs, **engine} for decoding in decodings]

    def _decoding(self, given: Mapping[str, Any], most: int) -> list[dict[str, Any]]:
        keys, (head, is_known) = self.keys, self._head(given)
        gives = None if self._type == _UNPARSED else "class" if self._type == _CLASSIFIER else "objects"
        if head:
            gives = head_named(head).gives if isinstance(head, str) and ":" not in head else "objects"
        if "labels" in given:
            keys.ignore("other labels are given", label_file.KEY)
        labels, name_count = ([], 0) if "labels" in given else label_file.labels_of(keys, gives)
        values = {"head": head, "labels": labels[0] if labels else None}
        if gives in ("objects", None):
            return [values | self._detector(given, is_known, name_count) | {"max_detections": most}]
        keys.ignore("they are a detector's", *_DETECTOR_KEYS.split())
        for name, group in self._groups.items():
            if name.startswith(class_attrs.PREFIX):
                group.ignore_all("they are a detector's")
        if gives == "class" and self._type == _CLASSIFIER and is_known:
            values["softmax"] = False  # nvinfer compares the model's own numbers with the threshold
        if len(labels) < 2:
            return [values]
        return [values | {"labels": names, "output": index} for index, names in enumerate(labels)]

    def _head(self, given: Mapping[str, Any]) -> tuple[Any, bool]:
        """The head, or None to infer it; and whether it is known what the file's own parser does."""
        keys, key = self.keys, _PARSER_KEYS.get(self._type, "")
        keys.ignore("nvinfer does not call it either", *(other for other in _PARSER_KEYS.values() if other != key))
        parser, known = (keys.text(key) or "").strip(), _PARSERS.get(self._type, {})
        advice = "pass --head with the model's layout, or with a Python function"
        if self._type == _INSTANCES and "head" in given:
            keys.warn("network-type", "is instance segmentation; there are masks only if that head reads them")
        if "head" in given:
            keys.ignore("another head is given", key)
            return given["head"], parser in known
        if self._type in (_SEGMENTATION, _INSTANCES):
            raise keys.refusal("network-type", f"is segmentation, whose parser camloom does not have; {advice}")
        if self._type != _UNPARSED and parser not in known:
            raise keys.refusal(key, f"is {quoted(parser, 80)}, a C++ parser that camloom does not know; {advice}")
        return known.get(parser), True

    def _detector(self, given: Mapping[str, Any], parser_is_known: bool, name_count: int) -> dict[str, Any]:
        keys, count = self.keys, self.keys.integer("num-detected-classes", high=1 << 24)
        if self.parses:
            mode = self._cluster_mode(given, parser_is_known)
        else:
            mode = None
            keys.ignore("nvinfer's parser is off, and NMS is used here", "cluster-mode", "enable-dbscan")
            if name_count > count:  # left over from a sample, which did no harm while nothing read it
                keys.ignore("the label file has more classes", "num-detected-classes")
                count = 0
        return class_attrs.detector_settings(keys, self._groups, mode, count) | {"class_count": count or None}

    def _cluster_mode(self, given: Mapping[str, Any], parser_is_known: bool) -> int:
        keys = self.keys
        mode = keys.integer("cluster-mode", int(keys.flag("enable-dbscan")), high=4)
        key = next((key for key in ("cluster-mode", "enable-dbscan") if key in keys), None)
        if mode in (1, 3) and "iou" not in given:
            raise keys.refusal(key, "asks for DBSCAN, which camloom lacks; set cluster-mode=2 for NMS, or pass --iou")
        if mode == 4 and not parser_is_known:
            keys.warn(key, "leaves suppression to the C++ parser, so NMS is used here; --iou 1 turns it off")
            return 2
        if mode == 0:
            keys.warn(
                key,
                f"{'is' if key else 'has no cluster-mode, which means'} 0: NMS at an IoU of 0.5 with 20 objects a "
                "class, as in nvinfer; set cluster-mode=2 to have this file's values",
            )
        return mode

    def _finish(self) -> None:
        for reason, names in _IRRELEVANT.items():
            self.keys.ignore(reason, *names.split())
        if self.parses:
            self.keys.ignore("the model is no classifier", "classifier-threshold")
        self.keys.take("gie-unique-id")
        self.keys.finish()
        for name, group in self._groups.items():
            if name != "property" and not name.startswith(class_attrs.PREFIX):
                group.warn(None, "is a group that nvinfer does not read, and is ignored")
