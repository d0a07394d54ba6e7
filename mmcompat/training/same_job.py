"""What ranks must agree on. Paths and worker counts may differ."""

from __future__ import annotations

import hashlib
import json
import os
import re

from mmcompat.data.json_file import load_json
from mmcompat.distributed import agreement, group
from mmcompat.errors import UserError
from mmcompat.interfaces import Config, ConfigDialect
from mmcompat.recipes.editing import annotation_files, leaf_datasets

_SECTIONS = (
    *("model", "optimizer", "optimizer_config", "optim_wrapper", "auto_scale_lr", "fp16"),
    *("runner", "lr_config", "workflow", "train_cfg", "param_scheduler"),
)
_SINGLE_KEYS = re.compile(
    r"(samples_per_gpu|batch_size|evaluation\.interval|\.times|\.classes|\.precision|\.gradients|\.validate)$"
)
_PATHS = re.compile(r"checkpoint|pretrained|ckpt|teacher_config|language_model\.name|_scope_")


def require_same_job(config: Config, dialect: ConfigDialect | None) -> None:
    """Collective."""
    if group.world_size() == 1:
        return
    facts = {}
    for section in (*_SECTIONS, "data", "evaluation", "train_dataloader", "val_dataloader", "mmcompat_cfg"):
        for key, text in agreement.flattened(config.get(section), section).items():
            if (section in _SECTIONS or _SINGLE_KEYS.search(key)) and not _PATHS.search(key) and text != "None":
                facts[key] = _content(text.strip("'")) if key.endswith(".classes") and text[0] == "'" else text

    files = {}
    for split in ("train", "val", "test"):
        leaves = leaf_datasets((dialect and dialect.dataset_of(config, split)) or [])
        paths = [path for leaf in leaves for path in annotation_files(leaf)]
        files.update({f"the content of {split}'s annotation file {n}": path for n, path in enumerate(paths, 1)})
    if len(group.ranks_sharing((group.node_name(), list(map(os.path.abspath, files.values()))))) < group.world_size():
        everywhere = group.distinct((name, _content(path)) for name, path in files.items())
        for name, path in files.items():
            # A file that is missing here is validation's to name, if the run uses it.
            digests = {digest for each, digest in everywhere if each == name}
            if len(digests) > 1 and "" not in digests:
                facts[name] = f"#{_content(path, as_json=True)}"
    agreement.require_same(facts)
    agreement.warn_of_other_versions()


def _content(path: str, as_json: bool = False) -> str:
    """`as_json` sets line ends, indentation and the order of keys aside."""
    digest = hashlib.sha1()
    if not os.path.isfile(path):
        return ""
    try:
        digest.update(json.dumps(load_json(path), sort_keys=True).encode() if as_json else b"")
    except UserError:
        as_json = False
    if not as_json:
        with open(path, "rb") as file:
            for block in iter(lambda: file.read(2**20), b""):
                digest.update(block.replace(b"\r", b""))
    return digest.hexdigest()[:12]
