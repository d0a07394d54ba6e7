"""Mixed devices, found without a GPU."""

import re

import pytest
import torch

from devtools.bench.weights import fill
from devtools.installed import LINE, draft_over
from devtools.zoo import agreement, families, shrinking
from mmcompat.ops.deform_conv import modulated_deform_conv2d
from mmcompat.versions import satisfied
from tests import support
from tests.ops.test_deform_conv import random_case

if not satisfied("torch>=2"):
    pytest.skip("needs TorchFunctionMode", allow_module_level=True)

from tests.gpu.pretend import DEVICE, PretendGpu, is_there, put_there

FAMILIES = ["dcnv2/.*mdpool", "carafe/", "solov2/.*light.r18", "guided_anchoring/", "sabl/"]


def test_it_refuses_what_a_gpu_does():
    with PretendGpu():
        there, here = torch.ones(3, device=DEVICE), torch.ones(3)
        assert is_there(there[here > 0] * here.sum() + here.to(there)) and not is_there(there.cpu() + here)
        for mistake in (lambda: there + here, lambda: here[there > 0], there.numpy):
            with pytest.raises((RuntimeError, TypeError), match="GPU"):
                mistake()


@pytest.mark.parametrize("pattern", [pytest.param("reppoints/", marks=pytest.mark.patch("point-assigner")), *FAMILIES])
def test_losses_and_predictions_stay_on_one_device(pattern, shapes):
    """Under compiled mmcv too, whose ops here are for the CPU alone."""
    settings = draft_over(next(name for name in families.configs() if re.match(pattern, name))).settings
    shrinking.shrink(settings, shapes)
    model = support.build_model(settings, dict(tuning=False))
    batches = agreement.first_batches(support.LIBRARY.engine.config_class()(settings))
    fill(model)
    put_there(*model.parameters(), *model.buffers())
    with PretendGpu(), torch.no_grad():
        if LINE == 3:
            model.data_preprocessor._device = DEVICE
            loss = agreement.losses_of(model, batches[0])[0]
            assert is_there(model.eval().val_step(batches[1])[0].pred_instances.scores)
        else:
            from mmcv.parallel import scatter

            train, test = (scatter(batch, [-1])[0] for batch in batches)
            put_there(*(each for each in torch.utils._pytree.tree_flatten((train, test))[0] if torch.is_tensor(each)))
            loss = model.train_step(train, None)["loss"]
            assert model.eval()(return_loss=False, rescale=True, **test)
    assert is_there(loss) and loss.isfinite()


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_deformable_convolution_of_a_gpu_is_the_cpus(seed):
    (image, offset, mask, weight, bias), options = random_case(seed, fractional=True)
    offset.data.view(-1)[0] = float("nan")
    wanted = modulated_deform_conv2d(image, offset, mask, weight, bias, *options)
    put_there(image, offset, mask, weight, bias)
    with PretendGpu():
        found = modulated_deform_conv2d(image, offset, mask, weight, bias, *options)
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)
