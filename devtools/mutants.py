"""Damages sound configs at random. `check` has to stop each one, or its job has to finish."""

from __future__ import annotations

import argparse
import collections
import concurrent.futures
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any, Iterator

from devtools import forked
from devtools.installed import LINE, dialect, draft_over, shipped
from devtools.zoo import families, shrinking
from mmcompat.interfaces import ConfigDict, Data, Schedule
from mmcompat.recipes import editing, rendering
from mmcompat.recipes.shapes import draw_dataset

_BASES = ("retinanet/", "solov2/.*light.r18", "mask_rcnn/", "yolox/", "fcos/", *["rtmdet/"] * (LINE == 3))
# What each part of a config is drawn with. By count, nearly all keys are the model's.
_SHARES = {r"pipeline": 4, r"^model": 3, r"^(data|\w+_dataloader)": 1, r"": 2}
STOPPED, FINISHED = "stopped", "finished"


def sound_configs(data: Data) -> list[ConfigDict]:
    configs = []
    for pattern in _BASES:
        config = draft_over(next(name for name in families.configs() if re.match(pattern, name))).settings
        shrinking.shrink(config, data)
        if LINE == 3:
            config["default_hooks"]["checkpoint"] = dict(type="CheckpointHook")
        dialect.set_schedule(config, Schedule(epochs=2, warmup_iterations=2, evaluate_every=1, log_every=2))
        # Neither its variables nor its test split take part in training.
        configs.append(
            {k: v for k, v in config.items() if k in dialect.known_keys() and not k.startswith(("test_", "tta"))}
        )
    return configs


def mutate(config: ConfigDict, chance: random.Random) -> str:
    """In place. Says what it did."""
    parts = collections.defaultdict(list)
    for place in (place for place in _places(config, "") if not place[0].startswith("data.test")):
        parts[next(pattern for pattern in _SHARES if re.search(pattern, place[0]))].append(place)
    while True:
        name, holder, key = chance.choice(parts[chance.choices(list(_SHARES), list(_SHARES.values()))[0]])
        value, kind = holder[key], chance.choice(["drop", "swap", "misspell", "count"])
        if kind == "drop":
            del holder[key]
            return f"drop {name}"
        if kind == "swap" and isinstance(holder, list) and (other := chance.randrange(len(holder))) != key:
            holder[key], holder[other] = holder[other], value
            return f"swap {name} with [{other}]"
        if kind == "misspell" and isinstance(value, str) and value and chance.random() < 0.5:
            holder[key] = _misspelt(value, chance)
            return f"set {name} to {holder[key]!r}"
        if kind == "misspell" and isinstance(key, str):
            wrong = _misspelt(key, chance)
            holder[wrong] = holder.pop(key)
            return f"spell {name} as {wrong!r}"
        if kind == "count" and type(value) is int:
            holder[key] = chance.choice(sorted({0, value - 1, value + 1, value // 2, 2 * value} - {value}))
            return f"set {name} from {value} to {holder[key]}"


def _places(node: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield (place := f"{name}.{key}".lstrip(".") if isinstance(node, dict) else f"{name}[{key}]"), node, key
        yield from _places(child, place)


def _misspelt(word: str, chance: random.Random) -> str:
    place = chance.randrange(len(word))
    return word[:place] + chance.choice(["", word[place] * 2]) + word[place + 1 :] or "x"


def fate(configs: list[ConfigDict], seed: int, folder: Path) -> tuple[str, str]:
    """The result, and the change."""
    chance = random.Random(seed)
    config = editing.plain(chance.choice(configs))
    change = f"{config['model']['type']}: {mutate(config, chance)}"
    return check_and_run(config, folder), change


def check_and_run(config: ConfigDict, folder: Path) -> str:
    """STOPPED, FINISHED or what went wrong."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "config.py"
    path.write_text(rendering.assignments(dict(config, custom_imports=dict(imports=["mmcompat"]))))
    outcome = forked.run_command(["check", path])
    if outcome.ok:
        with tempfile.TemporaryDirectory() as work_dir:
            arguments = [path, "--work-dir", work_dir, "--cfg-options", "mmcompat_cfg.validate=False"]
            outcome = forked.run_script(shipped("tools", "train.py"), arguments, [{}])
        result = FINISHED if outcome.ok else "the job fails"
    else:
        result = STOPPED if outcome.statuses[0] and "Traceback" not in outcome.output else "check fails"
    (folder / "output.txt").write_text(outcome.output)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="mutants at a time")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    folder = Path("work_dirs/mutants", Path(sys.prefix).name).resolve()
    configs = sound_configs(draw_dataset(folder / "data", train_images=4, val_images=3, side=shrinking.SIDE))
    for config in configs:
        assert check_and_run(config, folder / "sound") == FINISHED, f"{folder}/sound does not finish undamaged"
    seeds = range(args.first_seed, args.first_seed + args.count)
    counts: collections.Counter[str] = collections.Counter()
    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        for seed, (result, change) in zip(seeds, pool.map(lambda seed: fate(configs, seed, folder / str(seed)), seeds)):
            counts[result] += 1
            print(f"{seed:5} {result:14} {change}", flush=True)
    right = counts[STOPPED] + counts[FINISHED]
    print(f"mmdet {LINE}.x: {right} of {args.count} were stopped or finished: {dict(counts)}")
    sys.exit(right < 0.98 * args.count)


if __name__ == "__main__":
    main()
