"""Arithmetic on parameters as JSON: a list of steps, each one a pure operation of TensorFlow.

Values are numbered in order, first the parents and then the outputs of each step, and a step names
its inputs by those numbers. Only the operations of `PURE` are recorded or run, so a list that was
read from a file can reach no file, process or Python function.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dim_zoo.inference.tracing import traced

_OPERATIONS = """
    Abs Add AddN AddV2 Ceil Div DivNoNan Floor FloorDiv FloorMod Maximum Minimum Mul MulNoNan Neg
    Pow RealDiv Reciprocal Round Rsqrt Sign Sqrt Square SquaredDifference Sub
    Exp Expm1 Log Log1p LogSoftmax Relu Sigmoid Softmax Softplus Xlog1py Xlogy
    Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Sin Sinh Tan Tanh
    Digamma Erf Erfc Erfinv Lgamma Ndtri
    Equal Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual NotEqual
    LogicalAnd LogicalNot LogicalOr Select SelectV2
    All Any Cumprod Cumsum Max Mean Min Prod Sum
    BatchMatMulV2 Cholesky Einsum MatMul MatrixBandPart MatrixDeterminant MatrixDiagPartV3
    MatrixDiagV3 MatrixInverse MatrixSetDiagV3 MatrixSolve MatrixTriangularSolve
    BroadcastArgs BroadcastTo Cast ConcatV2 ExpandDims Fill GatherV2 Identity IdentityN OnesLike
    Pack Pad PadV2 Range Rank Reshape ReverseV2 Shape Size Slice Split SplitV Squeeze StridedSlice
    Tile Transpose Unpack ZerosLike
"""
PURE = frozenset(_OPERATIONS.split())
_RENAMED = {"squeeze_dims": "axis"}
"""The options that `tf.raw_ops` knows by another name than a graph does."""


class Recorder:
    """Collects the steps that lead from `parents` to other tensors of the graph being traced."""

    def __init__(self, parents: Sequence[tf.Tensor]) -> None:
        self.steps: list[dict[str, Any]] = []
        self._numbers = {parent.ref(): number for number, parent in enumerate(parents)}

    def number(self, tensor: tf.Tensor) -> int:
        """The place of this tensor among the values that `replay` gives."""
        if tensor.ref() not in self._numbers:
            if (constant := _constant(tensor)) is not None:
                step = {"values": np.asarray(constant).tolist(), "dtype": _plain(tensor.dtype)}
                outputs = [tensor]
            else:
                step, outputs = self._step(tensor.op), tensor.op.outputs
            self.steps.append(step)
            for output in outputs:
                self._numbers[output.ref()] = len(self._numbers)
        return self._numbers[tensor.ref()]

    def _step(self, op: tf.Operation) -> dict[str, Any]:
        if op.type not in PURE:
            raise TypeError(f"the operation {op.type} is not plain arithmetic")
        numbers = iter([self.number(tensor) for tensor in op.inputs])
        accepted = list(inspect.signature(getattr(tf.raw_ops, op.type)).parameters)
        inputs: dict[str, Any] = {}
        for name, argument in zip(accepted, op.op_def.input_arg):
            if argument.number_attr:
                inputs[name] = [next(numbers) for _ in range(op.get_attr(argument.number_attr))]
            else:
                inputs[name] = list(numbers) if argument.type_list_attr else next(numbers)
        options = {_RENAMED.get(o.name, o.name): op.get_attr(o.name) for o in op.op_def.attr}
        options = {name: _plain(value) for name, value in options.items() if name in accepted}
        return {"operation": op.type, "inputs": inputs, "options": options}


def replay(steps: Sequence[dict[str, Any]], parents: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """The parents and the outputs of every step, with all real numbers in float64."""
    values = list(parents)
    for step in steps:
        if "operation" not in step:
            values.append(tf.constant(step["values"], step["dtype"]))
            continue
        if step["operation"] not in PURE:
            raise ValueError(
                f"The saved prior names the operation {step['operation']!r}, which is not plain "
                "arithmetic. Give a file written by `model.save`."
            )
        inputs = tf.nest.map_structure(values.__getitem__, step["inputs"])
        outputs = getattr(tf.raw_ops, step["operation"])(**inputs, **step["options"])
        values.extend(tf.nest.flatten(outputs))
    return values


def for_rows(function: Callable, example: Sequence[Any]) -> Callable:
    """A function of one value of each parent, such as `example`, as one of rows of them."""
    signature = [[tf.TensorSpec((None, *np.shape(value)), tf.float64) for value in example]]
    return traced(
        lambda given: tf.vectorized_map(function, given, warn=False), input_signature=signature
    )


def _constant(tensor: tf.Tensor) -> np.ndarray | None:
    """The value of a literal, or of a tensor that the function took from outside."""
    for outer, inner in tensor.graph.captures:
        if inner is tensor and outer.dtype != tf.resource:
            return tf.get_static_value(outer)
    return tf.get_static_value(tensor) if tensor.op.type == "Const" else None


def _plain(option: Any) -> Any:
    if isinstance(option, tf.DType):
        return "float64" if option.is_floating else option.name
    return option.decode() if isinstance(option, bytes) else option
