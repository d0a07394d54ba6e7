"""Whatever a model shares, hooks, subclasses or changes, tuning gives what the untuned model does."""

import copy
import io
import random

import pytest
import torch
from mmcv.cnn import ConvAWS2d, ConvModule
from mmdet.models.backbones.resnet import BasicBlock, ResNet
from torch import nn

from devtools.installed import LINE
from mmcompat.tuning import kernels, regions
from mmcompat.tuning.flow import Flow
from mmcompat.tuning.machine import bf16_obstacle
from mmcompat.versions import satisfied

if LINE == 2:
    from mmcv.runner import BaseModule, Sequential
else:
    from mmengine.model import BaseModule, Sequential

WIDE = 128  # enough for Winograd


def block(**options):
    return ConvModule(WIDE, WIDE, **{"kernel_size": 3, "padding": 1, "norm_cfg": dict(type="BN"), **options})


def twins(model, bf16=False):
    """Untuned and tuned. A new BatchNorm is the identity, and would hide being applied twice or never."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.dim() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.3)
    model.eval()
    tuned = copy.deepcopy(model)
    regions.tune(tuned, bf16)
    return model, copy.deepcopy(tuned)  # as EMA does


def picture(channels=WIDE, side=28):
    return torch.randn(1, channels, side, side, generator=torch.Generator().manual_seed(1)).requires_grad_()


def assert_alike(models, use, tolerance=2e-3):
    """In outputs and gradients."""
    results = []
    for model in models:
        outputs = use(model)
        outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
        if outputs[0].requires_grad:
            model.zero_grad()
            sum(output.float().square().sum() for output in outputs).backward()
        results.append([*outputs, *(p.grad for p in model.parameters() if p.grad is not None)])
    assert len(results[0]) == len(results[1])
    for theirs, ours in zip(*results):
        assert (
            ours.dtype == theirs.dtype and (ours - theirs).double().norm() <= tolerance * theirs.double().norm() + 1e-6
        )


class Program(BaseModule):
    """Stands for upstream code that does anything at all with its layers."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, size, padding=size // 2) for size in (1, 3))
        self.norms = nn.ModuleList([nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=False)])

    def forward(self, image):
        maps = [image * 1]
        for step, which, place in self.steps:
            maps.append(STEPS[step](self, which, maps[-1 - place % len(maps)]))
        return maps[-1] + maps[len(maps) // 2]


Program.__module__ = Program.forward.__module__ = "mmdet.pretended"


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        ctx.save_for_backward(tensor)
        return tensor * tensor / 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


def read_then_write(model, which, maps):
    own = maps.detach().clone()
    result = model.convs[which](own)
    if not torch.is_grad_enabled():  # otherwise autograd refuses, tuned or not
        own.mul_(3)
    return model.norms[which](result)


def write_through_a_view(model, which, maps):
    result = model.convs[which](maps)
    flat = result.view(-1)
    flat[::2].mul_(2)
    result.add_(1)
    return result + flat.view_as(result)


def without_grad(model, which, maps):
    with torch.no_grad():
        result = model.convs[which](maps)
    return model.norms[which](result) + maps


def residual(model, which, maps):
    result = model.norms[which](model.convs[which](maps))
    result += model.convs[1 - which](maps) if which else maps
    return nn.functional.relu(result, inplace=True)


def added_then_changed(model, which, maps):
    own, result = maps * 1, model.convs[which](maps)
    result += own
    own += 1
    result += result
    return model.norms[which](result)


def held_and_activated(model, which, maps):
    result = model.norms[which](model.convs[which](maps))
    return nn.functional.silu(result) + result


STEPS = dict(
    residual=residual,
    added_then_changed=added_then_changed,
    held_and_activated=held_and_activated,
    broadcast=lambda model, which, maps: model.convs[which](maps).add_(maps[:, :1]),
    conv=lambda model, which, maps: model.convs[which](maps),
    norm=lambda model, which, maps: model.norms[which](maps),
    pair=lambda model, which, maps: model.norms[1 - which](model.convs[which](maps)).tanh(),
    index=lambda model, which, maps: model.convs[which](maps)[:, [1, 0, 3, 2]],
    function=lambda model, which, maps: Square.apply(model.convs[which](maps)).tanh(),
    in_place=lambda model, which, maps: model.convs[which](maps).relu_(),
    read_then_write=read_then_write,
    write_through_a_view=write_through_a_view,
    without_grad=without_grad,
)


@pytest.mark.parametrize("seed", range(120))
def test_any_program_of_convolutions_and_norms(seed):
    pick = random.Random(seed)
    steps = [(pick.choice(list(STEPS)), pick.randrange(2), pick.choice([0, 0, 1, 2])) for _ in range(8)]
    models = twins(Program(steps))
    for model in models:
        model.convs.requires_grad_(seed % 4 > 0)
    with torch.set_grad_enabled(seed % 3 > 0):
        assert_alike(models, lambda model: model(picture(4, 6).requires_grad_(seed % 4 > 0)), 1e-4)


@pytest.mark.patch("tuning")
def test_a_frozen_norm_is_folded_and_its_convolution_runs_once(monkeypatch):
    calls, convolve = [], kernels.convolve
    monkeypatch.setattr(kernels, "convolve", lambda *args: calls.append(args[2] is not None) or convolve(*args))
    _, tuned = twins(ResNet(18, base_channels=4))
    assert all(level.is_contiguous() for level in tuned(picture(3, 32)))
    assert calls == [True] * 20  # each with the norm's shift as its bias


class OwnBlock(BasicBlock):
    def forward(self, maps):
        return self.norm2(self.conv1(maps)).view(-1) + self.norm1(self.conv2(maps)).view(-1)


def shared(model):
    model[1].conv = model[0].conv


def hooked(model):
    model[0].conv.register_forward_hook(lambda layer, inputs, output: (output.view(-1) * 2).view_as(output))


def hooked_backward(model):
    model[0].activate.inplace = False
    model[0].conv.register_full_backward_hook(lambda layer, inputs, outputs: (inputs[0] * 2,))


def checkpointed(model):
    model[1] = ResNet(
        18, in_channels=WIDE, base_channels=4, num_stages=1, strides=[1], dilations=[1], out_indices=[0], with_cp=True
    )
    twins(model[1])


CHANGES = dict(
    shared=shared,
    hooked=hooked,
    hooked_backward=hooked_backward,
    checkpointed=checkpointed,
    padding_mode=lambda model: setattr(model[0].conv, "padding_mode", "reflect"),
    padding_by_name=lambda model: setattr(model[0].conv, "padding", "same"),
    statistics=lambda model: model[0].bn.running_mean.data.add_(1),
    training=lambda model: model[0].train(),
    own_block=lambda model: model.__setitem__(1, twins(OwnBlock(WIDE, WIDE))[0]),
    own_forward=lambda model: setattr(model[1], "forward", lambda maps: maps.view(-1)),
    double=lambda model: model.double(),
)


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_tuning(name):
    models = twins(Sequential(block(), block()))
    for model in models:
        CHANGES[name](model)
    assert_alike(models, lambda model: model(picture().to(model[0].conv.weight.dtype)))


def test_a_conv_module_without_its_norm():
    assert_alike(twins(block()), lambda model: model(picture(), norm=False))


def test_a_hook_on_every_module():
    models, seen = twins(block()), []
    handle = nn.modules.module.register_module_forward_hook(lambda _, __, output: seen.append(output.is_contiguous()))
    try:
        assert_alike(models, lambda model: model(picture()))
    finally:
        handle.remove()
    assert all(seen)


def test_a_hidden_teacher_gets_maps_as_in_stock():
    class Student(BaseModule):
        def forward(self, image):
            return self.teacher(self.first(image))

    Student.__module__ = Student.forward.__module__ = "mmdet.pretended"
    student, seen = Student(), []
    student.first = block()
    _, tuned = twins(student)
    vars(tuned)["teacher"] = block().eval()
    tuned.teacher.conv.register_forward_hook(lambda _, __, output: seen.append(output))
    tuned(picture())
    assert seen[0].is_contiguous()


def double_backward(model, image=None):
    image = picture() if image is None else image
    return torch.autograd.grad(model(image).square().sum(), image, create_graph=True)


def batched_gradients(model):
    image = picture()
    output = model(image).sum((2, 3))[0, :2]
    return torch.autograd.grad(output, image, torch.eye(2), is_grads_batched=True)


def pickled(model):
    file = io.BytesIO()
    torch.save(model, file)
    assert b"mmcompat." not in file.getvalue()
    return model(picture())


def in_inference_mode(model):
    with torch.inference_mode():
        return model(picture().detach())


USES = dict(
    double_backward=double_backward,
    batched_gradients=batched_gradients,
    pickled=pickled,
    inference_mode=in_inference_mode,
    trace=lambda model: torch.jit.trace(model, picture())(picture()),
    fx=lambda model: torch.fx.symbolic_trace(model)(picture()),
    bfloat16=lambda model: model.bfloat16()(picture().bfloat16()),
    unbatched=lambda model: model[0].conv(picture()[0]),
    func_grad=lambda model: torch.func.grad(lambda image: model(image).square().sum())(picture().detach()),
    func_vmap=lambda model: torch.func.vmap(model)(picture()[None]),
    func_jvp=lambda model: torch.func.jvp(model, (picture(),), (picture(),)),
    compile=lambda model: torch.compile(model, backend="eager")(picture()),
)


@pytest.mark.parametrize("name", USES)
def test_what_works_untuned_works_tuned(name):
    models = twins(Sequential(block(act_cfg=dict(type="Tanh")), block(kernel_size=1, padding=0, act_cfg=None)))
    try:
        USES[name](copy.deepcopy(models[0]))
    except Exception as error:
        pytest.skip(f"not in stock either: {type(error).__name__}")
    assert_alike(models, USES[name])


class Scriptable(BaseModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(ConvAWS2d(4, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), nn.Linear(4, 4))

    def forward(self, image):
        return self.layers(image)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_scripting():
    assert_alike(twins(Scriptable()), lambda model: torch.jit.script(model.layers)(picture(4, 6)))


@pytest.mark.parametrize("shape", [(1, 5, 28, 28), (1, WIDE, 1, 1), (WIDE, 28)])
def test_a_shape_mistake_gets_torchs_own_message(shape):
    messages = []
    for model in twins(block(padding=0)):
        with pytest.raises(RuntimeError) as error:
            model(torch.ones(shape))
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_linear_layers_shape_mistake_too():
    _, tuned = twins(Sequential(nn.Linear(512, 512)))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        tuned(torch.ones(512, 256))


@pytest.mark.patch("aws-standardise")
def test_conv_aws_standardises_in_one_op(monkeypatch):
    calls, standardised = [], kernels.standardised
    monkeypatch.setattr(kernels, "standardised", lambda *args: calls.append(1) or standardised(*args))
    assert_alike(twins(Sequential(ConvAWS2d(4, 4, 3))), lambda model: model(picture(4, 6)))
    assert calls == [1]


@pytest.mark.skipif(bool(bf16_obstacle()), reason="needs bfloat16")
def test_bfloat16_follows_weights_that_change_between_forwards():
    models, image = twins(Sequential(nn.Conv2d(256, 128, 3, padding=1)), bf16=True), picture(256, 33)
    for _ in range(2):
        wanted, got = (model(image) for model in models)
        assert 1e-4 < (got - wanted).norm() / wanted.norm() < 0.01
        for model in models:
            model[0].weight.data.neg_()


@pytest.mark.skipif(not satisfied("torch>=2"), reason="older torch has no stack of modes")
def test_an_exception_leaves_no_mode_behind():
    _, tuned = twins(block())
    with pytest.raises(RuntimeError):
        tuned(torch.ones(1, 3, 9, 9))
    assert not regions.is_active()
    assert not any(isinstance(mode, Flow) for mode in torch.overrides._get_current_function_mode_stack())


@pytest.mark.parametrize("norm", [dict(type="BN"), dict(type="GN", num_groups=4)], ids=["BN", "GN"])
def test_statistics_of_a_large_map_are_as_exact_as_stocks(norm):
    models = twins(ConvModule(8, 8, 1, norm_cfg=norm, act_cfg=dict(type="Tanh")))
    with torch.no_grad():
        image = torch.cat([picture(8, 300), picture(8, 300).flip(1)]) + 3
        assert_alike([model.train() for model in models], lambda model: [model(image), *model.buffers()], 2e-6)
    for use in (lambda model: model(picture(8, 40)), lambda model: double_backward(model, picture(8, 40))):
        assert_alike(models, use)


@pytest.mark.parametrize("options", [dict(kernel_size=1, padding=0), dict(groups=WIDE), {}], ids=str)
def test_gradients_have_the_strides_that_ddp_expects(options):
    _, tuned = twins(block(**options))
    tuned(picture()).sum().backward()
    assert tuned.conv.weight.grad.stride() == tuned.conv.weight.stride()


def test_a_frozen_layer_passes_on_what_is_not_a_number():
    _, tuned = twins(block(kernel_size=1, padding=0))
    assert tuned.requires_grad_(False)(picture().detach() * torch.nan).isnan().all()
