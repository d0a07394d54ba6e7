import torch


def assert_same_with_gradients(ours, theirs, *tensors, tolerance=1e-4):
    results = []
    for function in (ours, theirs):
        inputs = [tensor.clone().requires_grad_() for tensor in tensors]
        output = function(*inputs)
        pull = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
        results.append([output, *torch.autograd.grad(output, inputs, pull)])
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)
