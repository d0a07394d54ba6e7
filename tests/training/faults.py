"""A hook that configs import, to make something happen at a given iteration."""

import multiprocessing
import os
import resource
import signal
import time

from devtools.installed import LINE
from mmcompat.distributed import group

if LINE == 2:
    from mmcv.runner import HOOKS, Hook
else:
    from mmengine.hooks import Hook
    from mmengine.registry import HOOKS


@HOOKS.register_module(force=True)
class Fault(Hook):
    def __init__(self, what, iteration, rank=1):
        self.what, self.iteration, self.rank = what, iteration, rank

    def before_train_iter(self, runner, **_):
        if (runner.iter, group.rank()) != (self.iteration, self.rank):
            return
        if self.what == "nan":
            runner.model.module.mask_head.conv_cls.bias.data.fill_(float("nan"))
        elif self.what == "infinite gradient":
            list(runner.model.parameters())[-1].register_hook(lambda gradient: gradient + float("inf"))
        elif self.what == "mend the image":
            os.replace(f"{runner.work_dir}/../whole.jpg", f"{runner.work_dir}/../train/2.jpg")
        elif self.what == "full disk":
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        elif self.what == "end a child":
            for delay in (0, 0, 0, 1):  # also before the child has run at all
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(5,))
                child.start()
                time.sleep(delay)
                child.terminate()
                child.join()
                assert child.exitcode == -signal.SIGTERM
        elif self.what == "signal the launcher":
            os.kill(os.getppid(), signal.SIGTERM)
            signal.sigtimedwait({signal.SIGUSR1}, 1)
        else:
            os.kill(os.getpid(), getattr(signal, self.what))


if LINE == 3:
    from mmengine.evaluator import BaseMetric
    from mmengine.fileio import LocalBackend, register_backend
    from mmengine.model import MMDistributedDataParallel
    from mmengine.registry import METRICS, MODEL_WRAPPERS
    from torch.nn.parallel import DistributedDataParallel

    @register_backend("elsewhere", force=True)
    class Elsewhere(LocalBackend):
        """A store that is not the disk, though its paths look so."""

        def put(self, content, path):
            super().put(content, f"{path}.stored")

        def isfile(self, path):
            return super().isfile(f"{path}.stored")

        def remove(self, path):
            os.remove(f"{path}.stored")

    @METRICS.register_module(force=True)
    class SlowMetric(BaseMetric):
        def process(self, batch, samples):
            self.results.append(len(samples))

        def compute_metrics(self, results):
            time.sleep(10 * (len(results) == 3))
            return dict(images=sum(results))

    @MODEL_WRAPPERS.register_module(force=True)
    class OwnWrapper(DistributedDataParallel):
        detect_anomalous_params = False
        train_step, val_step = MMDistributedDataParallel.train_step, MMDistributedDataParallel.val_step
        _run_forward = MMDistributedDataParallel._run_forward
