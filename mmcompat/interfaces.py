"""What the rest of the package knows of OpenMMLab. `integrations` implements these, once for each engine or library."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterator, Mapping, NamedTuple, Protocol, Sequence

if TYPE_CHECKING:
    import numpy as np
    from torch import nn
    from torch.utils.data import DataLoader

Config = Any  # upstream's untyped Config, which reads like a dict
ConfigDict = Dict[str, Any]  # a config or a part of one, as plain data


class Engine(Protocol):
    """mmcv 1.x's runner, or mmengine."""

    def on_cpu(self) -> bool: ...

    def config_class(self) -> Any: ...

    def read_checkpoint(self, name: str) -> ConfigDict:
        """From a file or any URL that upstream knows, onto the CPU."""


class RunnerView(Protocol):
    """One of an engine's runners, as it stands at a hook point."""

    iteration: int  # from 0
    epoch: int
    max_iterations: int
    max_epochs: int
    work_dir: str
    model: nn.Module  # in its DDP wrapper, if any

    def train_loader(self) -> DataLoader[Any]: ...

    def counts_epochs(self) -> bool: ...

    def scales_loss(self) -> bool: ...

    def accumulates_gradients(self) -> bool: ...

    def jump_to(self, epoch: int, iteration: int) -> None: ...

    def limits_checkpoints(self) -> bool:
        """Whether `max_keep_ckpts` is set."""

    def save_as(self, name: str) -> str:
        """After an iteration, to where the config saves. The checkpoint's path."""


class Library(Protocol):
    """One major version of mmdet, or of a sister."""

    name: str  # of its package
    unchecked: str  # what `check` does not look at in its jobs

    @property
    def engine(self) -> Engine: ...

    @property
    def dialect(self) -> ConfigDialect: ...

    def lacks(self) -> list[str]:
        """Protections whose patches find no target in this copy of it, as far as it is imported."""

    def import_all(self) -> None:
        """Raises whatever a broken installation does."""

    def shipped(self, *parts: str) -> Path:
        """A path under its `tools` or `configs`."""

    def base_statement(self, name: str) -> str:
        """A config's first lines, for one of its shipped configs as the base."""

    def view(self, dataset: Any) -> DatasetView: ...

    def splits(self, config: Config) -> list[SplitPlan]: ...

    def picture_in(self, sample: object) -> Picture | None:
        """Of a sample at any point of its pipeline, or of a batch's first. None where it has no image to read."""

    def with_objects(self, raw: ConfigDict, instances: Sequence[Instance]) -> ConfigDict:
        """A pipeline's input with these in place of its own annotations."""

    def try_job(self, config: Config, trial: Trial) -> None:
        """Runs the library's own tool. Only for a process that is thrown away, since it changes upstream at will."""


class DetectionLibrary(Library, Protocol):
    """What `init`, `predict` and `export` need."""

    @property
    def presets(self) -> Mapping[str, str]:
        """A short name, and its path under the library's `configs`."""

    def detector(self, config: Config, checkpoint: str | None = None) -> nn.Module:
        """For inference."""

    def detect(self, detector: nn.Module, image: str) -> list[Detection]: ...


class DatasetView(Protocol):
    """A built dataset that wraps no other. For a class of the user's own, any of these may raise."""

    dataset: Any
    is_scored_apart: bool  # by a metric that reads the annotation file for itself

    def classes(self) -> Sequence[str]: ...

    def layout(self) -> Layout: ...

    def samples(self) -> list[Sample]: ...

    def instances(self) -> Iterator[tuple[object, list[Instance]]]:
        """Of each image, with its id."""

    def reads_from_disk(self, image_loader: Any) -> bool: ...

    def name_of(self, index: int) -> str: ...

    def load(self, index: int) -> object | None:
        """Through the pipeline, once."""

    def replacements(self, index: int) -> Sequence[int]:
        """The samples that may stand in for one."""

    def keep_first(self, count: int) -> None: ...


class ConfigDialect(Protocol):
    """Where one line's configs keep things, and its tools' flags."""

    def dataset_of(self, config: Config, split: str) -> Any: ...

    def saving(self, config: Config) -> ConfigDict:
        """The checkpoint hook's options."""

    def duration(self, config: Config) -> Duration: ...

    def rate_changes(self, config: Config) -> list[RateChange]: ...

    def known_keys(self) -> Sequence[str]:
        """At a config's top level."""

    def point_at(self, config: ConfigDict, data: Data) -> None: ...

    def set_loaders(self, config: ConfigDict, batch_size: int, workers: int) -> None: ...

    def set_optimizer(
        self, config: ConfigDict, optimizer: ConfigDict, clip_norm: float, backbone_share: float = 1
    ) -> None:
        """The backbone learns at that share of the rate."""

    def set_schedule(self, config: ConfigDict, schedule: Schedule) -> None: ...

    def set_metrics(self, config: ConfigDict, metrics: list[str]) -> None: ...

    def keep_best(self, config: ConfigDict) -> None:
        """By mask AP where masks are scored, and otherwise by box AP."""

    def keeps_best(self, config: Config) -> bool: ...

    def classes(self, config: Config) -> Sequence[str] | None:
        """Where the test split names them."""

    def write_only_to_work_dir(self, config: ConfigDict) -> None: ...

    def seed_flags(self, seed: int) -> list[str]: ...

    def resume_flags(self) -> list[str]: ...

    def result_file_flags(self, prefix: str) -> list[str]:
        """For `tools/test.py` to keep COCO-format results at PREFIX.bbox.json and PREFIX.segm.json."""

    def default_test_flags(self, config: Config, given: list[str]) -> list[str]: ...


@dataclasses.dataclass
class Layout:
    """Where a dataset's files are, in words that both lines share."""

    source: str
    classes: Sequence[str]
    image_folder: str
    map_folder: str | None
    map_suffix: str
    training: bool
    on_disk: bool
    min_size: int
    numbers_by_id: bool = False  # in stock, where others follow the file's order
    loads_crowd_masks: bool = False
    segmentation: Segmentation | None = None
    lists_own_labels: bool = False  # a label is a place in `classes`, which no metric matches by name


class Segmentation(NamedTuple):
    """Of a dataset whose labels are its maps, in evaluation too."""

    loaders: Sequence[Any]  # the transforms that read them
    label_of: Callable[[int], int]  # a file's value, as the loss or the metric gets it
    shift: int  # how often `reduce_zero_label` takes one off


class Sample(NamedTuple):
    id: Any
    image: str
    map: str | None
    width: int
    height: int


class Instance(NamedTuple):
    """As a dataset yields it."""

    box: Sequence[float]  # two corners, or whatever the dataset's own convention is
    label: int
    is_ignored: bool
    mask: object = None  # polygons or RLE


class Detection(NamedTuple):
    box: Sequence[float]  # two corners, in the file's pixels
    label: int
    score: float
    mask: np.ndarray | None


@dataclasses.dataclass
class SplitPlan:
    name: str
    config: Any  # the dataset's; None where the user built it
    build: Callable[[], Any]
    batch_size: int
    collate: Callable[[list[Any]], Any]
    is_scored: bool = True
    scores_masks: bool = False
    metric_files: Sequence[str] = ()
    metrics: Sequence[str] = ()  # where the command line names them
    drops_last: bool = False
    is_endless: bool = False  # its sampler


@dataclasses.dataclass(frozen=True)
class Split:
    annotations: str
    images: str
    maps: str | None = None


@dataclasses.dataclass(frozen=True)
class Data:
    classes: tuple[str, ...]
    train: Split
    val: Split
    test: Split


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A linear warm-up, then a cosine decay. Counted in epochs, so it holds for any number of ranks."""

    epochs: int
    warmup_iterations: int
    evaluate_every: int
    log_every: int


@dataclasses.dataclass(frozen=True)
class Duration:
    """Of any config's schedule, in its own unit."""

    length: int
    in_epochs: bool
    evaluate_every: int
    save_every: int
    first_evaluation: int | None = None  # where that is not after `evaluate_every`


class RateChange(NamedTuple):
    key: str
    kind: str  # 'warm-up' ends, a 'step' is taken, or a 'decay' ends
    at: int
    in_epochs: bool


@dataclasses.dataclass
class Picture:
    """What a sample shows and says. Coordinates are the image's."""

    image: np.ndarray  # height, width, channels
    boxes: np.ndarray | None = None  # two corners each
    labels: np.ndarray | None = None
    masks: Callable[[], np.ndarray] | None = None
    mask_size: tuple[int, int] | None = None
    map: np.ndarray | None = None
    # What a model takes to have happened to the file's pixels, and undoes in its predictions. None if unknown.
    scale_and_shift: np.ndarray | None = None


@dataclasses.dataclass
class Trial:
    """A job in miniature: what it is to do, and what came of it."""

    training: bool
    folder: str  # for all that it writes
    epochs: Sequence[int] = ()  # in which hooks may switch something
    images_a_step: int = 1
    loads_weights: bool = False  # local ones
    with_augmentation: bool = False  # the config's test-time augmentation, which its tool takes by a flag
    evaluates: bool = True
    metrics: Sequence[str] = ()  # in place of the config's
    excerpts: dict[str, ConfigDict] = dataclasses.field(default_factory=dict)  # of COCO files, by their real paths
    known_bad: set[str] = dataclasses.field(default_factory=set)
    stage: str = "starting"
    scores: dict[str, float] = dataclasses.field(default_factory=dict)  # of the labels as predictions
    is_score_exact: bool = False  # whether the metric saw only what it was given
    objects: int = 0
    labels_were_moved: bool = False  # by the pipeline, which matters to a metric that takes them from there
