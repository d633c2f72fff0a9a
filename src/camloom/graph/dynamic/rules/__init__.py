"""Which rule carries the batch through which operator."""

from collections.abc import Callable

from camloom.graph.dynamic.layout import Layout, Layouts
from camloom.graph.dynamic.rules import arithmetic, indexing, reshaping
from camloom.graph.dynamic.rules.probe import probe
from camloom.graph.dynamic.step import Step
from camloom.graph.walk import reads_of
from camloom.layers.nodes import STANDARD_DOMAINS

# A rule edits its step and gives the layout of all outputs, one for each, or None if they hold no batch.
Rule = Callable[[Step], Layout | list[Layout] | None]


def _lists_findings(step: Step) -> None:
    raise step.mixing("lists what it finds in the whole batch, with no fixed place for each sample")


_OPERATORS: dict[Rule, str] = {
    arithmetic.unchanged: """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh
        DequantizeLinear Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish
        Neg Not QuantizeLinear Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish
        Tan Tanh ThresholdedRelu""",
    arithmetic.elementwise: """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
        LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor""",
    arithmetic.per_picture: """AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
        GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LpPool LRN MaxPool
        QLinearConv SpaceToDepth""",
    arithmetic.reduce: """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
        ReduceProd ReduceSum ReduceSumSquare""",
    arithmetic.along_axis: "Hardmax LayerNormalization LogSoftmax RMSNormalization Softmax TopK",
    arithmetic.cumulative: "CumSum",
    arithmetic.recurrent: "GRU LSTM RNN",
    arithmetic.matmul: "MatMul",
    arithmetic.gemm: "Gemm",
    arithmetic.pad: "Pad",
    indexing.by_coordinates: "GatherND ScatterND",
    indexing.concat: "Concat",
    indexing.gather: "Gather",
    indexing.slice_: "Slice",
    indexing.split: "Split",
    reshaping.expand: "Expand",
    reshaping.flatten: "Flatten",
    reshaping.measure: "Shape Size",
    reshaping.reshape: "Reshape",
    reshaping.resize: "Resize Upsample",
    reshaping.squeeze: "Squeeze",
    reshaping.tile: "Tile",
    reshaping.transpose: "Transpose",
    reshaping.unsqueeze: "Unsqueeze",
    _lists_findings: "Compress NonMaxSuppression NonZero Unique",
}
_RULES = {op_type: rule for rule, op_types in _OPERATORS.items() for op_type in op_types.split()}


def apply_rule(step: Step) -> Layouts:
    """Rewrites one node, and says which of its outputs hold the batch where."""
    node, trace = step.original, step.trace
    if node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial"):
        raise step.mixing("gives random values, so no two runs can be compared")
    reads = reads_of(node)
    if all(trace.is_constant(name) for name in node.output) or step.layouts.keys().isdisjoint(reads):
        return {}
    if any(name and name not in trace.shapes for name in [*reads, *node.output]):
        raise step.refusal("handles a sequence of tensors, through which the batch cannot be followed")
    rule = _RULES.get(node.op_type, probe) if node.domain in STANDARD_DOMAINS else probe
    if rule is not _lists_findings and any(0 in trace.shapes[name] for name in node.output if name):
        raise step.refusal("gives an empty tensor, through which the batch cannot be followed")
    result = rule(step)
    if result is None:
        return {}
    layouts = result if isinstance(result, list) else [result] * len(node.output)
    return {name: layout for name, layout in zip(node.output, layouts, strict=False) if name}
