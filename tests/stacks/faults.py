"""A hook that configs import, to make something happen at a given iteration."""

import multiprocessing
import os
import resource
import signal
import time

from mmcompat.distributed import group
from mmcompat.stacks import line

if line() == 2:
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
