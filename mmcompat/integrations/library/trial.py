"""A library's own tool, on a config in memory, in a process that is thrown away. So upstream is changed at will."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import runpy
import sys
from typing import Any, Callable, Iterator, Protocol, Sequence

from torch import nn

from mmcompat.errors import UserError
from mmcompat.interfaces import Config, Library, Trial
from mmcompat.patching import Overlay
from mmcompat.patching.applying import rebind
from mmcompat.recipes.editing import dicts_in
from mmcompat.validation.isolation import Refused, at_most, was_refused
from mmcompat.versions import OPENMMLAB, satisfied

_CONFIG, _WEIGHTS = "trial.py", "trial.pth"
_SERVICES = re.compile(r"Wandb|M[Ll][Ff]low|Neptune|ClearML|D[Vv][Cc][Ll]ive|Pavi|Segmind|Aim|Comet")
_EXACT_METRICS = ("CocoMetric", "VOCMetric", "CocoDataset", "VOCDataset", "CustomDataset", "DOTADataset")
_EVALUATED_BATCHES = 3  # where the model itself has to answer
_EVALUATION_SECONDS = 60  # some post-processing takes an hour over what random weights predict


class Oracle(Protocol):
    """Makes a model predict the labels of the datasets that are evaluated."""

    is_answering: bool


def run_tool(
    library: Library,
    config: Config,
    trial: Trial,
    make_oracle: Callable[[Trial, nn.Module, Any, Sequence[Any]], Oracle] | None = None,
) -> None:
    _confine(library, config, trial)
    try:
        tool, flags = (
            library.shipped("tools", "train.py" if trial.training else "test.py"),
            ["--work-dir", trial.folder],
        )
    except UserError as error:
        raise Refused(str(error)) from error
    if trial.training and not trial.evaluates and satisfied("mmcv<2"):
        flags.append("--no-validate")
    elif not trial.training:
        asked = ["--eval", *trial.metrics] if trial.metrics else library.dialect.default_test_flags(config, [])
        asked = asked if trial.evaluates or satisfied("mmcv>=2") else ["--out", f"{trial.folder}/out.pkl"]
        flags = [_WEIGHTS, *flags * (b"--work-dir" in tool.read_bytes()), *asked, *["--tta"] * trial.with_augmentation]
    with contextlib.ExitStack() as changes:

        def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
            original = getattr(owner, name)

            def wrapped(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs)

            if isinstance(owner, type):
                changes.callback(setattr, owner, name, vars(owner).get(name, original))
                setattr(owner, name, wrapped)
            else:
                changes.callback(rebind, wrapped, original)
                rebind(original, wrapped)

        kind = type(config)
        kind.pretty_text = ""  # formatting it takes seconds
        wrap(kind, "dump", lambda *_, **__: None)
        wrap(
            kind,
            "fromfile",
            lambda original, name, *args, **kwargs: config if name == _CONFIG else original(name, *args, **kwargs),
        )
        watcher = _Watcher(config, trial, make_oracle)
        if satisfied("mmcv<2"):
            library.import_all()
            _change_line_2(wrap, watcher, library.name)
        else:
            _change_line_3(wrap, watcher)
        sys.argv = [str(tool), _CONFIG, *flags]
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except SystemExit as error:
            raise Refused(f"{tool} takes other arguments than upstream's") if error.code == 2 else error from None


def _confine(library: Library, config: Config, trial: Trial) -> None:
    """To one process, its own folder and the CPU, and to one evaluation, at the end."""
    config["mmcompat_cfg"] = dict(config.get("mmcompat_cfg") or {}, validate=False, device="cpu")
    config["model"] = vars(config).get("mmcompat_unbuilt_model", config["model"])
    config.merge_from_dict(dict(resume=False, auto_resume=False, resume_from=None))
    if not trial.loads_weights or "://" in str(config.get("load_from")):
        config["load_from"] = None
    for node in dicts_in(config._cfg_dict):
        node.update(
            {key: 0 for key in ("num_workers", "workers_per_gpu") if isinstance(node.get(key), int) and node[key] > 0}
        )
        node.update({key: None for key in ("out_dir", "tmpdir", "prefetch_factor", "teacher_ckpt") if node.get(key)})
        node.update({key: f"{trial.folder}/out" for key in ("outfile_prefix", "jsonfile_prefix") if node.get(key)})
        node.update({key: False for key in ("show", "pin_memory") if node.get(key) is True})
        for key in ("hooks", "vis_backends", "custom_hooks"):
            if isinstance(node.get(key), list):  # these would open a run on a server
                node[key] = [
                    each
                    for each in node[key]
                    if not _SERVICES.search(str(each.get("type") if isinstance(each, dict) else ""))
                ]
    with contextlib.suppress(KeyError, TypeError):  # the tool says what is wrong
        duration = library.dialect.duration(config) if trial.training else None
        if duration and (duration.first_evaluation or duration.evaluate_every) <= duration.length:
            config.merge_from_dict(
                {"evaluation.start" if satisfied("mmcv<2") else "train_cfg.val_begin": duration.length}
            )


class _Watcher:
    """What both lines' changes call."""

    def __init__(self, config: Config, trial: Trial, make_oracle: Callable[..., Oracle] | None) -> None:
        self.config, self.trial, self._make_oracle = config, trial, make_oracle
        self.oracle: Oracle | None = None
        self._evaluated: list[Any] = []  # the dataset, once it is built
        trial.is_score_exact = True

    def build_model(self, original: Callable[..., nn.Module], *args: Any, **kwargs: Any) -> nn.Module:
        model = original(*args, **kwargs)
        for part in model.modules():
            named = [
                *(node.get("checkpoint") for node in dicts_in(getattr(part, "init_cfg", None))),
                vars(part).get("pretrained"),
            ]
            if any(isinstance(name, str) and ("://" in name or not self.trial.loads_weights) for name in named):
                vars(part).update({key: None for key in ("init_cfg", "pretrained") if key in vars(part)})
        vars(model).setdefault("module", model)  # for hooks that count on the wrapper that a launcher brings
        if self._make_oracle is not None:
            self.oracle = self._make_oracle(self.trial, model, self.config.model, self._evaluated)
        return model

    def build_loader(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loader = original(*args, **kwargs)
        self._evaluated[:] = [loader.dataset]  # the last is the one that is evaluated
        if hasattr(loader.dataset, "evaluate"):
            loader.dataset.evaluate = functools.partial(self.score, loader.dataset.evaluate, loader.dataset)
        return loader

    def build_loop(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loop = original(*args, **kwargs)
        self._evaluated[:] = [loop.dataloader.dataset]
        if self._make_oracle is None:
            loop.dataloader = _FirstBatches(loop.dataloader)
            loop.run = at_most(_EVALUATION_SECONDS)(loop.run)
        return loop

    def score(self, original: Callable[..., Any], scorer: Any, *args: Any, **kwargs: Any) -> Any:
        scores = original(*args, **kwargs)
        self.trial.scores.update(
            {
                name: float(score)
                for name, score in (scores or {}).items()
                if isinstance(score, (int, float)) or hasattr(score, "item")
            }
        )
        method = getattr(scorer, "compute_metrics", None) or type(scorer).evaluate
        is_known = method.__qualname__.partition(".")[0] in _EXACT_METRICS
        self.trial.is_score_exact &= is_known and self.oracle is not None and self.oracle.is_answering
        return scores

    def register_hook(self, original: Callable[..., None], runner: Any, *args: Any, **kwargs: Any) -> None:
        with _unless_refused():
            original(runner, *args, **kwargs)
        for hook in runner.hooks:
            for point in (
                name for name in dir(hook) if name.startswith(("before_", "after_")) and name not in vars(hook)
            ):
                if type(hook).__module__.partition(".")[0] not in OPENMMLAB:
                    setattr(hook, point, _unless_refused()(getattr(hook, point)))


class _FirstBatches(Overlay):
    def __len__(self) -> int:
        return min(len(self._module), _EVALUATED_BATCHES)

    def __iter__(self) -> Iterator[Any]:
        """Of two samples each, where a classifier's config may ask for hundreds."""
        if hasattr(self.batch_sampler, "batch_size"):
            self.batch_sampler.batch_size = min(2, self.batch_sampler.batch_size)
        return itertools.islice(self._module, _EVALUATED_BATCHES)


@contextlib.contextmanager
def _unless_refused() -> Any:
    """A user's hook that writes or sends something is passed over."""
    try:
        yield
    except Exception as error:
        if not was_refused(error):
            raise


def _change_line_2(wrap: Callable[..., None], watcher: _Watcher, name: str) -> None:
    from mmcv import runner

    package = sys.modules[name]
    wrap(package.utils, "collect_env", lambda *_: {})
    wrap(package.models, "build_segmentor" if name == "mmseg" else "build_detector", watcher.build_model)
    wrap(package.apis.train, "build_dataloader", watcher.build_loader)
    wrap(runner.BaseRunner, "register_hook", watcher.register_hook)
    wrap(runner, "save_checkpoint", lambda *_, **__: None)
    wrap(
        runner,
        "load_checkpoint",
        lambda original, model, name, *args, **kwargs: (
            {} if name == _WEIGHTS else original(model, name, *args, **kwargs)
        ),
    )


def _change_line_3(wrap: Callable[..., None], watcher: _Watcher) -> None:
    from mmengine import runner
    from mmengine.evaluator import BaseMetric
    from mmengine.visualization import Visualizer

    pending = [Visualizer]
    for kind in pending:  # the run's own writes to its work_dir
        kind._instance_dict.clear()
        pending += kind.__subclasses__()
    wrap(runner.Runner, "_log_env", lambda *_: None)
    wrap(runner.Runner, "build_model", watcher.build_model)
    wrap(runner.Runner, "build_val_loop", watcher.build_loop)
    wrap(runner.Runner, "build_test_loop", watcher.build_loop)
    wrap(runner.Runner, "register_hook", watcher.register_hook)
    wrap(runner, "save_checkpoint", lambda *_, **__: None)
    wrap(runner.Runner, "test", lambda original, each: original(_without_weights(each)))
    wrap(BaseMetric, "evaluate", lambda original, metric, size: watcher.score(original, metric, metric, size))


def _without_weights(runner: Any) -> Any:
    runner._has_loaded = True
    return runner
