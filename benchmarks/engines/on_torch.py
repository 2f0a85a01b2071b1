"""The jobs in PyTorch, eager or compiled, with its fused layers and channels-last images."""

import functools
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from harness.formulas import NORM_EPSILON

from engines import Unsupported, common_names


def _recur(fused, states, x, w, u, b):
    zeros = x.new_zeros(1, x.shape[1], len(u))
    weights = [w.T.contiguous(), u.T.contiguous(), b, torch.zeros_like(b)]
    return fused(x, (zeros, zeros) if states == 2 else zeros, weights, True, 1, 0.0, True, False, False)[0]


def _causal_attention(*arrays):
    return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in arrays), is_causal=True).transpose(1, 2)


def _hessian_times(compiled, loss_of, parameters, vectors):
    if compiled:
        return torch.func.jvp(torch.func.grad(loss_of), (parameters,), (vectors,))[1]
    loss = loss_of([p.requires_grad_() for p in parameters])
    return torch.autograd.grad(torch.autograd.grad(loss, parameters, create_graph=True), parameters, vectors)


def _operations(compiled):
    return SimpleNamespace(
        **common_names(torch),
        sigmoid=torch.sigmoid,
        relu=torch.relu,
        at_least=torch.clamp_min,
        softmax=lambda x: torch.softmax(x, -1),
        dense=lambda x, w, b: torch.addmm(b, x, w) if x.ndim == 2 else F.linear(x, w.T, b),
        embed=lambda table, tokens: F.embedding(tokens, table),
        convolve=F.conv2d,
        convolve_padded=lambda x, w, padding, stride: F.conv2d(x, w, None, stride, padding),
        pool=lambda x: F.max_pool2d(x, 2),
        flatten=lambda x: x.flatten(1),
        image_mean=lambda x: x.mean((2, 3)),
        batch_norm=lambda x, gain, bias: F.batch_norm(x, None, None, gain, bias, training=True, eps=NORM_EPSILON),
        layer_norm=lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias, NORM_EPSILON),
        causal_attention=_causal_attention,
        dropout=lambda x, kept: F.dropout(x, 1 - float(kept)),
        elman=functools.partial(_recur, torch.rnn_tanh, 1),
        lstm=functools.partial(_recur, torch.lstm, 2),
        # Padding comes last and the loss leaves it out, so the fused layer needs no mask.
        masked_gru=lambda x, mask, w, u, b: _recur(torch.gru, 1, x, w, u, b),
        min_and_argmin=torch.min,
        sum_by_label=lambda rows, labels, count: rows.new_zeros(count, *rows.shape[1:]).index_add_(0, labels, rows),
        hessian_times=functools.partial(_hessian_times, compiled),
        logsumexp=torch.logsumexp,
        logistic_loss=F.binary_cross_entropy_with_logits,
        cross_entropies=functools.partial(F.cross_entropy, reduction="none"),
        cross_entropy=F.cross_entropy,
    )


def _tensor(value, device):
    made = torch.tensor(value, device=device)
    return made.contiguous(memory_format=torch.channels_last) if made.ndim == 4 else made


def _compiled(function, device, tensors):
    if device == "cpu":
        return torch.compile(function)
    for tensor in tensors:  # so that its CUDA graphs may use them in place
        torch._dynamo.mark_static_address(tensor)
    replayed = torch.compile(function, mode="reduce-overhead")
    return lambda *arrays: torch.compiler.cudagraph_mark_step_begin() or replayed(*arrays)


def _step(job, parameters, compiled, prepare):
    ops = _operations(compiled)

    def formula(parameters, *arrays):
        return job.formula(ops, *parameters, *arrays)

    def gradients_and_loss(*arrays):
        if compiled:  # the functional form lets the whole step become one graph
            return torch.func.grad_and_value(formula)(parameters, *arrays)
        loss = formula([p.requires_grad_() for p in parameters], *arrays)
        return torch.autograd.grad(loss, parameters), loss

    def descend(*arrays):
        gradients, loss = gradients_and_loss(*arrays)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-job.rate)
        return loss

    def replace(*arrays):
        result, *new = formula(parameters, *arrays)
        torch._foreach_copy_(parameters, new)
        return result

    if job.optimizer != "adam":
        evaluate = functools.partial(job.formula, ops, *parameters)
        return prepare({"sgd": descend, "replace": replace, None: evaluate}[job.optimizer])
    optimizer, backward = torch.optim.Adam(parameters, job.rate, fused=True), prepare(gradients_and_loss)

    def adam_step(*arrays):
        gradients, loss = backward(*arrays)
        for parameter, gradient in zip(parameters, gradients):
            parameter.grad = gradient
        optimizer.step()
        return loss

    return adam_step


def _as_array(result):
    return result.detach().cpu().numpy()


def build(job, device, compiled):
    if compiled and job.is_recurrent:
        raise Unsupported("torch.compile does not take the fused recurrent layers")
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    parameters, inputs = ([_tensor(x, device) for x in arrays] for arrays in (job.parameters, job.inputs))

    def prepare(function):
        return _compiled(function, device, [*parameters, *inputs]) if compiled else function

    step = _step(job, parameters, compiled, prepare)
    if not job.batch:
        return step, inputs, _as_array
    return lambda n: step(*(x[n * job.batch : (n + 1) * job.batch] for x in inputs)), [job.middle_batch], _as_array
