"""A pretend GPU. Tensors stay on the CPU and carry a tag, and an op that mixes tagged and plain ones is refused."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

DEVICE = torch.device("cuda", 0)
_TAKE_ANY_DEVICE = ("copy_", "__setitem__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as")


def is_there(tensor):
    return getattr(tensor, "is_pretended", False)


def put_there(*tensors):
    for tensor in tensors:
        tensor.is_pretended = True


def _tensors(tree):
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, torch.Tensor)]


def _is_device(value):
    return isinstance(value, (str, torch.device)) and str(value).partition(":")[0] in ("cpu", "cuda")


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cuda") and is_there(args[0]):
            return DEVICE if func.__self__.__name__ == "device" else True
        given = _tensors((args, kwargs))
        places = [each for each in (*args, kwargs.get("device")) if _is_device(each)]
        goes_there = any(map(is_there, given))
        if places:
            goes_there = torch.device(places[0]).type == "cuda"
            args = [torch.device("cpu") if each is places[0] else each for each in args]
            kwargs.update(dict(device="cpu") if "device" in kwargs else {})
        elif name in ("to", "type_as", "cpu") or name.startswith("new_"):
            goes_there = name != "cpu" and is_there(given[0 if name.startswith("new_") else -1])
        elif name in ("numpy", "__array__") and goes_there:
            raise TypeError("a tensor on the GPU has no numpy array")
        elif name in ("__getitem__", "__setitem__") and not is_there(args[0]):
            if any(is_there(index) and index.dim() for index in _tensors(args[1])):
                raise RuntimeError("a tensor on the CPU is indexed with one on the GPU")
            goes_there = False
        elif name in _TAKE_ANY_DEVICE or name == "__getitem__":
            goes_there = is_there(args[0])
        elif goes_there and any(not is_there(each) and each.dim() for each in given):
            raise RuntimeError(f"{name} is given tensors on the CPU and on the GPU")
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor) and is_there(result) != goes_there and any(result is t for t in given):
            result = result.clone()  # a move copies
        put_there(*_tensors(result) if goes_there else ())
        return result
