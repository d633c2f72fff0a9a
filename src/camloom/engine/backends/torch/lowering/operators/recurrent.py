"""LSTM, GRU and RNN, which text readers use.

The steps are a Python loop, which Dynamo unrolls, since it does not trace cuDNN's version. Both directions share each
step's kernels. Everything is float32, because a state carries its rounding through every later step.
"""

import torch

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Refusal, Value

_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_Optional = torch.Tensor | None


@lowers(*_ACTIVATIONS)
def recurrent(g: Builder, node: Node) -> list[Value]:
    node.ignore("hidden_size", "output_sequence")
    node.choice("input_forget", 0)
    backwards, batch_first = _BACKWARDS[node.choice("direction", *_BACKWARDS)], node.choice("layout", 0, 1)
    cell = "GRU, reset last" if node.attr("linear_before_reset", 0) else node.op
    named = [name.decode().lower() for name in node.attr("activations", [])]
    if node.op == "RNN" and set(named) == {"relu"}:
        cell = "RNN, relu"
    elif named and named[: len(backwards) * len(_ACTIVATIONS[node.op])] != _ACTIVATIONS[node.op] * len(backwards):
        raise Refusal(f"activations={','.join(named)}")
    x, w, r, bias, lengths, h, c, peepholes = (
        None if node.optional(index) is None else wide(g, node[index]) for index in range(8)
    )
    if batch_first:
        x, h, c = (each and g.call("transpose", each, 0, 1) for each in (x, h, c))
    dtype = wide(g, node[0]).dtype
    results = g.emit(_run, cell, backwards, x, w, r, bias, lengths, h, c, peepholes)
    y, *states = g.unpack(results, (4, dtype), (3, dtype), (3, dtype))
    if batch_first:
        return [g.call("permute", y, [2, 0, 1, 3]), *(g.call("transpose", state, 0, 1) for state in states)]
    return [y, *states]


def _run(
    cell: str,
    backwards: list[bool],
    x: torch.Tensor,
    w: torch.Tensor,
    r: torch.Tensor,
    bias: _Optional,
    lengths: _Optional,
    h: _Optional,
    c: _Optional,
    peepholes: _Optional,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Within, the axes are step, direction, sample and channel, and a backward direction has its steps reversed."""
    steps, batch, _ = x.shape
    zeros = x.new_zeros(len(backwards), batch, r.shape[2])
    h, c = zeros if h is None else h, zeros if c is None else c
    bias = w.new_zeros(len(backwards), 2 * w.shape[1]) if bias is None else bias
    input_bias, state_bias = bias[:, None].chunk(2, 2)
    fed = _turned(torch.stack([x @ weights.T for weights in w.unbind()], 1) + input_bias, backwards)
    live = None
    if lengths is not None:
        within = torch.arange(steps, device=x.device)[:, None] < lengths
        live = _turned(within[:, None, :, None].expand(-1, len(backwards), -1, -1), backwards)
    r, outputs = r.transpose(1, 2), []
    for step in range(steps):
        if cell == "LSTM":
            new_h, new_c = _lstm(fed[step] + torch.baddbmm(state_bias, h, r), c, peepholes)
        elif cell.startswith("GRU"):
            new_h, new_c = _gru(fed[step], h, r, state_bias, cell != "GRU"), c
        else:
            total = fed[step] + torch.baddbmm(state_bias, h, r)
            new_h, new_c = total.tanh() if cell == "RNN" else total.relu(), c
        h, c = (new_h, new_c) if live is None else (new_h.where(live[step], h), new_c.where(live[step], c))
        outputs.append(h if live is None else h.where(live[step], zeros))
    return _turned(torch.stack(outputs), backwards), h, c


def _turned(x: torch.Tensor, backwards: list[bool]) -> torch.Tensor:
    return torch.stack([x[:, index].flip(0) if turn else x[:, index] for index, turn in enumerate(backwards)], 1)


def _lstm(gates: torch.Tensor, c: torch.Tensor, peepholes: _Optional) -> tuple[torch.Tensor, torch.Tensor]:
    enter, leave, keep, new = gates.chunk(4, 2)
    if peepholes is not None:
        peep_enter, peep_leave, peep_keep = peepholes[:, None].chunk(3, 2)
        enter, keep = enter + peep_enter * c, keep + peep_keep * c
    c = keep.sigmoid() * c + enter.sigmoid() * new.tanh()
    if peepholes is not None:
        leave = leave + peep_leave * c
    return leave.sigmoid() * c.tanh(), c


def _gru(fed: torch.Tensor, h: torch.Tensor, r: torch.Tensor, bias: torch.Tensor, reset_last: bool) -> torch.Tensor:
    cut = 2 * h.shape[2]
    if reset_last:
        recalled = torch.baddbmm(bias, h, r)
        keep, reset = (fed[..., :cut] + recalled[..., :cut]).sigmoid().chunk(2, 2)
        past = reset * recalled[..., cut:]
    else:
        keep, reset = (fed[..., :cut] + torch.baddbmm(bias[..., :cut], h, r[..., :cut])).sigmoid().chunk(2, 2)
        past = torch.baddbmm(bias[..., cut:], reset * h, r[..., cut:])
    return torch.lerp((fed[..., cut:] + past).tanh(), h, keep)
