"""Following labels through a dataset's real transforms. It changes the dataset, so it runs in an isolated process.

Two probes go through equal copies of the pipelines under one seed. They differ only on their objects.
"""

from __future__ import annotations

import copy
import itertools
from typing import Any, Iterator, NamedTuple

import numpy as np

from mmcompat.data.loading.order import reseed
from mmcompat.findings import Entry
from mmcompat.interfaces import ConfigDict, Instance, Library, Picture, SplitPlan
from mmcompat.structure import children, is_a, leaves, steps
from mmcompat.validation.alignment import Objects
from mmcompat.validation.describing import takes_fractions
from mmcompat.validation.inputs import ModelFacts

# As fractions of the image. No flip or turn puts one on another.
_OBJECTS = np.array(
    [[0.08, 0.10, 0.30, 0.30], [0.52, 0.34, 0.72, 0.52], [0.20, 0.56, 0.42, 0.76], [0.72, 0.74, 0.92, 0.94]]
)
_FEWEST_TRIALS, _MOST_TRIALS = 6, 80
_PIXEL_BUDGET = 3e8  # through all transforms of all trials
_MOST_REAL_SAMPLES = 40
_FAINTEST = 0.1  # of the normalisation's deviation


class _State(NamedTuple):
    transform: str
    picture: Picture | None


class _Step:
    """Stands in for a transform, and shows its result to the probe."""

    def __init__(self, inner: Any, probe: _Probe, is_wrappers: bool) -> None:
        self._inner, self._probe, self._is_wrappers = inner, probe, is_wrappers

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__["_inner"], name)

    def __call__(self, data: Any) -> Any:
        return self._probe.through(self._inner, data, self._is_wrappers)


class _Probe:
    """One copy of a dataset's pipelines. Until it has a `source`, the real samples pass through."""

    def __init__(self, library: Library, root: Any, is_negative: bool) -> None:
        self._library, self._root, self._is_negative = library, root, is_negative
        self._pipelines = [
            (each, self._watched(each.pipeline)) for each in {id(d): d for d in (root, *leaves(root))}.values()
        ]
        self.source: _Source | None = None
        self.raw: ConfigDict | None = None
        self.loaded: tuple[type, ConfigDict] | None = None  # the transform that read the image, and what it added
        self.states: list[_State] | None = None
        self.pixels = 0
        self._has_map = self._is_mixed_in = False

    def _watched(self, pipeline: Any) -> Any:
        if isinstance(pipeline, list):  # a wrapper's
            return [_Step(each, self, True) for each in copy.deepcopy(pipeline)]
        pipeline = copy.copy(pipeline)
        pipeline.transforms = [self._enter, *(_Step(each, self, False) for each in copy.deepcopy(pipeline.transforms))]
        return pipeline

    def load(self, index: int, seed: int, records: bool) -> object:
        for dataset, pipeline in self._pipelines:
            dataset.pipeline = pipeline
        self.states = [] if records else None
        reseed(seed)
        return self._root[index]

    def _enter(self, raw: ConfigDict) -> ConfigDict:
        self._has_map = False
        self._is_mixed_in = bool(self.states)  # a wrapper loads further images through the same transforms
        if self.source is None:
            self.raw = self.raw if self.loaded else _copied(raw)
            return raw
        return self._library.with_objects(_copied(self.source.raw), self.source.instances)

    def through(self, transform: Any, data: Any, is_wrappers: bool) -> Any:
        had_image = isinstance(data, dict) and "img" in data
        if self.source and not had_image and type(transform) is self.source.loader:
            result = {**data, **_copied(self.source.loaded), "img": self.source.images[self._is_negative].copy()}
        else:
            before = dict(data) if isinstance(data, dict) else {}
            result = transform(data)
            if not had_image and isinstance(result, dict) and "img" in result and self.loaded is None:
                self.loaded = type(transform), _copied({k: v for k, v in result.items() if v is not before.get(k)})
        picture = self._library.picture_in(result)
        if picture is not None:
            self.pixels += picture.image.shape[0] * picture.image.shape[1]
            if self.source and picture.map is not None and not self._has_map:
                self._has_map = True
                _paint(picture.map, 0, 1, 1)
        if self.states is not None and (is_wrappers or not self._is_mixed_in):
            kept = self._library.picture_in(copy.deepcopy(_without_mixed(result)))
            self.states.append(_State(type(transform).__name__, kept))
        return result


class _Source:
    """A real sample's input, with objects and pixels of our own."""

    def __init__(self, raw: ConfigDict, loader: type, loaded: ConfigDict, in_fractions: bool) -> None:
        self.raw, self.loader, self.loaded = raw, loader, loaded
        real = loaded["img"]
        self.boxes = np.rint(_OBJECTS * (real.shape[1::-1] * 2))
        given = (_OBJECTS if in_fractions else self.boxes).tolist()
        self.instances = [Instance([a, b, c, d], 0, False, [[a, b, c, b, c, d, a, d]]) for a, b, c, d in given]
        self.images, unit = [np.empty_like(real), np.empty_like(real)], max(1, float(real.max()) / 255)
        # The two have one histogram, so that a transform which looks at that treats them alike.
        for image, (left, right) in zip(self.images, ((220, 20), (20, 220))):
            _paint(image, 110 * unit, left * unit, right * unit)


def follow_labels(library: Library, plan: SplitPlan, dataset: Any, model: ModelFacts) -> Iterator[Entry]:
    def transforms(root: Any) -> tuple[type, ...]:
        return tuple(type(step) for each in (root, *leaves(root)) for step in steps(each.pipeline))

    for root in {transforms(root): root for root in _roots(dataset)}.values():
        inner = [step for leaf in leaves(root) for step in steps(leaf.pipeline)]  # before probes stand in for them
        real, *pair = (_Probe(library, root, is_negative) for is_negative in (False, False, True))
        entries = list(_real_samples(library, plan, real, len(root), model))
        yield from entries
        if not entries and real.raw and real.loaded and isinstance(real.loaded[1]["img"], np.ndarray):
            is_panoptic = any(is_a(step, "LoadPanopticAnnotations") for step in inner)
            pair[0].source = pair[1].source = source = _Source(real.raw, *real.loaded, takes_fractions(inner))
            yield from _probe(library, plan, pair, source, model, has_own_masks=is_panoptic)


def _roots(dataset: Any) -> list[Any]:
    """The outermost datasets that have a pipeline."""
    if getattr(dataset, "__dict__", {}).get("pipeline") is not None:
        return (
            [dataset]
            if len(dataset) and all(hasattr(getattr(each, "pipeline", None), "transforms") for each in leaves(dataset))
            else []
        )
    return [root for child in children(dataset) for root in _roots(child)]


def _real_samples(library: Library, plan: SplitPlan, probe: _Probe, size: int, model: ModelFacts) -> Iterator[Entry]:
    """It goes on only for as long as no object has come through."""
    losers = []
    for number in range(_MOST_REAL_SAMPLES):
        picture = library.picture_in(probe.load(number * 7919 % size, number, records=True))
        if picture is None:
            return
        if model.channels and picture.image.shape[2] != model.channels:
            yield Entry(
                "image-channels", plan.name, f"they have {picture.image.shape[2]}, and the model takes {model.channels}"
            )
        if plan.name != "train" or picture.boxes is None:
            return
        if picture.labels is not None and model.classes and set(picture.labels.tolist()) - set(range(model.classes)):
            yield Entry(
                "label-range",
                plan.name,
                f"the pipeline gives {sorted(set(picture.labels.tolist()))[:12]}, for {model.classes} classes",
            )
        if len(picture.boxes):
            return
        counts = [(name, len(each.boxes)) for name, each in probe.states or () if each and each.boxes is not None]
        losers += [name for (_, before), (name, after) in zip(counts, counts[1:]) if before and not after][-1:]
    if len(losers) > _MOST_REAL_SAMPLES / 2:
        yield Entry(
            "objects-lost", plan.name, f"none was left after {max(losers, key=losers.count)} in {len(losers)} samples"
        )


def _probe(
    library: Library, plan: SplitPlan, pair: list[_Probe], source: _Source, model: ModelFacts, has_own_masks: bool
) -> Iterator[Entry]:
    """A first miss may be chance. From then on every state is recorded, and a second miss names its transform."""

    def missed(first: Picture | None, second: Picture | None, masks_are_scaled: bool = False) -> set[str]:
        if first is None or second is None:
            return set()
        if first.image.shape != second.image.shape or str(first.boxes) != str(second.boxes):
            return set()  # a transform has a generator of its own
        objects = Objects(first.image, second.image)
        contrasts.append(objects.contrast)
        if plan.name != "train":
            known = first.scale_and_shift
            return (
                {"predictions"}
                if known is not None and objects.miss_boxes(source.boxes * known[0] + known[1])
                else set()
            )
        kinds = dict(boxes=first.boxes is not None and objects.miss_boxes(first.boxes))
        if first.masks is not None and not has_own_masks:
            kinds["masks"] = objects.miss_masks(first.masks(), masks_are_scaled)
        if first.map is not None:
            kinds["the map"] = objects.miss_masks([first.map == 1], is_stretched=True)
        return {kind for kind, is_missed in kinds.items() if is_missed}

    contrasts: list[float] = []
    is_suspect, allowed = False, 1
    for seed in itertools.count():
        if seed >= allowed * _MOST_TRIALS or (
            seed >= allowed * _FEWEST_TRIALS and 2 * pair[0].pixels > allowed * _PIXEL_BUDGET
        ):
            break
        ends = [library.picture_in(plan.collate([probe.load(0, seed, is_suspect)])) for probe in pair]
        scaled = _shrinks_masks(pair[0].states or [])
        if kinds := missed(ends[0], ends[1], scaled):
            if is_suspect:
                states = [
                    (a.transform, missed(a.picture, b.picture))
                    for a, b in zip(pair[0].states or [], pair[1].states or [])
                ]
                yield _blame(plan.name, kinds, [*states, ("the collate function", kinds)])
                return
            is_suspect, allowed = True, 2
    if contrasts and max(contrasts) < _FAINTEST * model.deviation:
        yield Entry(
            "image-dark",
            plan.name,
            f"black and white end {max(contrasts) / model.deviation:.2g} apart, after normalisation",
        )


def _shrinks_masks(states: list[_State]) -> bool:
    """On purpose: one transform changed their size, and not the image's."""
    pictures = [each for _, each in states if each and each.mask_size]
    return any(
        a.image.shape[:2] == b.image.shape[:2] and a.mask_size != b.mask_size for a, b in zip(pictures, pictures[1:])
    )


def _blame(split: str, kinds: set[str], states: list[tuple[str, set[str]]]) -> Entry:
    """The first transform after which they stay off."""
    first = len(states) - len(list(itertools.takewhile(lambda state: state[1] & kinds, reversed(states))))
    name, earlier = states[first][0], [each for each, _ in states[:first] if not each.startswith("Load")]
    if split != "train":
        return Entry("predictions-misplaced", split, f"after {name}, objects are not where `scale_factor` says")
    late = f", which comes after {', '.join(earlier)}" if name.startswith("Load") and earlier else ""
    return Entry("labels-left-behind", split, f"{' and '.join(sorted(kinds))} are off after {name}{late}")


def _paint(image: np.ndarray, background: float, left: float, right: float) -> None:
    image[...] = background
    for x1, y1, x2, y2 in np.rint(_OBJECTS * (image.shape[1::-1] * 2)).astype(int):
        image[y1:y2, x1:x2] = left
        image[y1:y2, (x1 + x2) // 2 : x2] = right


def _copied(data: ConfigDict) -> ConfigDict:
    """Transforms add to its lists and dicts."""
    return {key: copy.copy(value) if isinstance(value, (list, dict)) else value for key, value in data.items()}


def _without_mixed(data: Any) -> Any:
    return {k: v for k, v in data.items() if k not in ("mix_results", "dataset")} if isinstance(data, dict) else data
