"""A perfect model: it predicts an evaluation's own labels, in the form that the real model gives."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import numpy as np
import torch

from mmcompat.data.loading.collate import files_in
from mmcompat.integrations.library.samples import picture_in
from mmcompat.integrations.mmdet.views import view_of
from mmcompat.interfaces import Instance, Trial
from mmcompat.recipes.editing import dicts_in
from mmcompat.structure import leaves


class Oracle:
    def __init__(self, trial: Trial, model: Any, model_config: Any, datasets: Sequence[Any]) -> None:
        self._trial, self._datasets = trial, datasets
        limits = [node["max_per_img"] for node in dicts_in(model_config) if isinstance(node.get("max_per_img"), int)]
        self._most = min([100, *limits])  # COCO scores no more
        self._real: Any = None
        self._coarsest = 2**30  # the least power of two that has divided a size which the real model has seen
        self._real_runs = 0
        self._model = model
        self.is_answering = True
        for name in ("val_step", "test_step") if hasattr(model, "test_step") else ("forward_test",):
            vars(model)[name] = functools.partial(self._predict, getattr(model, name))

    @functools.cached_property
    def _truth(self) -> dict[str, list[Instance]]:
        try:
            views = [view_of(leaf) for dataset in self._datasets for leaf in leaves(dataset)]
            return {s.image: found for view in views for s, (_, found) in zip(view.samples(), view.instances())}
        except Exception:  # the class may be anyone's
            return {}

    def _predict(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._trial.stage = "evaluating"
        batch = args[0] if len(args) == 1 else dict(img=args[0], img_metas=args[1])
        samples = batch["data_samples"] if len(args) == 1 else args[1][0]
        samples = samples[0] if isinstance(samples[0], (list, tuple)) else samples  # of test-time augmentation
        names, picture = [next(files_in(sample), None) for sample in samples], picture_in(batch)
        # Some models fail only at sizes that their stride does not divide.
        coarsest = min(side & -side for side in picture.image.shape[:2]) if picture else 0
        if self._real is None or not self.is_answering or (coarsest < min(32, self._coarsest) and self._real_runs < 2):
            self._make_it_detect()
            outputs, self._coarsest, self._real_runs = real(*args, **kwargs), coarsest, self._real_runs + 1
            self._real = outputs[0]
            self.is_answering &= _is_instances(self._real) and all(name in self._truth for name in names)
            if not self.is_answering:
                return outputs
        return [self._answer(sample, self._truth.get(name or "", [])) for sample, name in zip(samples, names)]

    def _make_it_detect(self) -> None:
        """A new model scores below its threshold, and would skip its own post-processing."""
        for name, layer in self._model.named_modules() if self._real is None else ():
            bias = getattr(layer, "bias", None)
            if "cls" in name.rpartition(".")[2] and torch.is_tensor(bias) and "rpn" not in name:
                bias.data[0] = bias.data.max().clamp(min=0) + 1

    def _answer(self, sample: Any, instances: Sequence[Instance]) -> Any:
        numbers = _by_class(self._real)[0].shape[1] - 1 if isinstance(sample, dict) else 4  # five when rotated
        kept = [each for each in instances if not each.is_ignored and len(each.box) == numbers]
        self._trial.objects += len(kept)
        self._trial.is_score_exact &= len(kept) <= self._most  # which is a finding of its own
        kept, size = kept[: self._most], (sample if isinstance(sample, dict) else sample.metainfo)["ori_shape"][:2]
        boxes = np.array([each.box for each in kept], np.float32).reshape(-1, numbers)
        labels = np.array([each.label for each in kept], np.int64)
        if isinstance(sample, dict):
            by_class = _by_class(self._real)
            scored = [np.c_[boxes, np.ones(len(boxes), np.float32)][labels == label] for label in range(len(by_class))]
            if not isinstance(self._real, tuple):
                return scored
            return scored, [
                [_mask(each, size) for each in kept if each.label == label] for label in range(len(by_class))
            ]
        found = type(self._real.pred_instances)(
            bboxes=torch.from_numpy(boxes), labels=torch.from_numpy(labels), scores=torch.ones(len(kept))
        )
        if "masks" in self._real.pred_instances:
            found.masks = torch.from_numpy(np.array([_mask(each, size) for each in kept], bool).reshape(-1, *size))
        answer = sample.clone()
        answer.pred_instances = found
        for name in ("gt_instances", "ignored_instances"):
            if name in answer and hasattr(given := answer.get(name).get("bboxes"), "tensor"):
                answer.get(name).bboxes = given.tensor  # as the model's preprocessor does
        given = answer.gt_instances.get("bboxes") if "gt_instances" in answer else None
        self._trial.labels_were_moved |= (
            given is not None and given.shape == boxes.shape and not np.allclose(given, boxes, atol=1)
        )
        return answer


def _is_instances(output: Any) -> bool:
    """Boxes and classes, with or without masks, and nothing else."""
    if hasattr(output, "pred_instances"):
        boxes, predicted = output.pred_instances.get("bboxes"), [k for k in output.all_keys() if k.startswith("pred")]
        return getattr(boxes, "shape", ())[1:] == (4,) and predicted == ["pred_instances"]
    by_class = _by_class(output)
    return isinstance(by_class, list) and {getattr(boxes, "shape", ())[1:] for boxes in by_class} in ({(5,)}, {(6,)})


def _by_class(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) else output


def _mask(instance: Instance, size: Sequence[int]) -> np.ndarray:
    from pycocotools import mask as rle

    left, top, right, bottom = instance.box
    given: Any = instance.mask or [[left, top, right, top, right, bottom, left, bottom]]
    if isinstance(given, list):
        return rle.decode(rle.merge(rle.frPyObjects(given, *size))) > 0
    return rle.decode(rle.frPyObjects(given, *size) if isinstance(given["counts"], list) else given) > 0
