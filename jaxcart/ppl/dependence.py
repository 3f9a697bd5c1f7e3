"""Proves from its jaxpr how a log density depends on f, so that the right update can be chosen.

Probing at random points would be fooled by a correlation that starts at zero, and could not run on
traced data. This reads the program instead. Whatever it does not recognise counts as coupled,
which costs speed but never correctness.
"""

import enum
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jaxtyping import Array, Float


class Form(enum.Enum):
    """The shape of a log density in f, from the easiest to the hardest."""

    GAUSSIAN = "a sum over the rows of f, quadratic in each"
    SEPARABLE = "a sum over the rows of f"
    COUPLED = "anything else"


class _Dependence(NamedTuple):
    """How the entries of an array depend on f. A constant has None instead."""

    degree: float  # as a polynomial
    # Either _SUMS, _TANGLED, or the rearrangements that tie each entry to one entry of f.
    layout: Hashable


_SUMS = "each entry is a sum of terms in one entry of f each"
_TANGLED = "nothing is known"
_UNKNOWN = _Dependence(math.inf, _TANGLED)

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint"}
_REARRANGING = {
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "tile"),
    *("gather", "dynamic_slice"),
}
_ADDITIVE = {"add", "add_any", "sub", "neg", "copy"}
_COMBINING = {
    *("reduce_sum", "cumsum", "concatenate", "stack", "pad"),
    *("scatter", "scatter-add", "dynamic_update_slice"),
}
_ELEMENTWISE = {
    *("mul", "div", "rem", "pow", "integer_pow", "square", "sqrt", "rsqrt", "cbrt", "abs", "sign"),
    *("exp", "exp2", "expm1", "log", "log1p", "logistic", "tanh", "sinh", "cosh", "asinh", "acosh"),
    *("atanh", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "erf", "erfc", "erf_inv"),
    *("lgamma", "digamma", "igamma", "igammac", "bessel_i0e", "bessel_i1e"),
    *("log2", "sinpi", "cospi", "polynomial", "bitcast_convert_type", "shift_right_arithmetic"),
    *("max", "min", "clamp", "floor", "ceil", "round", "select_n", "convert_element_type"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "is_finite", "stop_gradient"),
}


def form_of(log_density: Callable[[Array], Array], f: Float[Array, " rows"]) -> Form:
    """The easiest form that ``log_density`` is certain to have, for arguments like ``f``."""
    (result,) = _follow(jax.make_jaxpr(log_density)(f).jaxpr, [_Dependence(1, ())])
    if result is None:
        return Form.GAUSSIAN
    if result.layout == _TANGLED:
        return Form.COUPLED
    return Form.GAUSSIAN if result.degree == 2 else Form.SEPARABLE


def _follow(jaxpr: Jaxpr, arguments: Sequence[_Dependence | None]) -> list[_Dependence | None]:
    known = dict(zip(jaxpr.invars, arguments, strict=True))

    def read(atoms: Sequence[Any]) -> list[_Dependence | None]:
        return [None if isinstance(atom, Literal) else known.get(atom) for atom in atoms]

    for equation in jaxpr.eqns:
        inputs = read(equation.invars)
        if not any(inputs):
            continue
        if equation.primitive.name in _CALLS:
            called = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            outputs = _follow(getattr(called, "jaxpr", called), inputs)
        else:
            outputs = [_apply(equation, inputs)] * len(equation.outvars)
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)


def _apply(equation: JaxprEqn, inputs: list[_Dependence | None]) -> _Dependence:
    name = equation.primitive.name
    varying = [dependence for dependence in inputs if dependence]
    layouts = {dependence.layout for dependence in varying}
    indexes_by_f = any(
        dependence and atom.aval.dtype.kind in "iu"  # type: ignore[attr-defined]
        for dependence, atom in zip(inputs, equation.invars, strict=True)
    )
    if _TANGLED in layouts or (indexes_by_f and name in _REARRANGING | _COMBINING):
        return _UNKNOWN
    degree = max(dependence.degree for dependence in varying)
    layout = layouts.pop() if len(layouts) == 1 else _SUMS

    if name in _REARRANGING:
        # Each call of a function reuses its variables, so only a fresh token is safe for indices.
        step = object() if len(inputs) > 1 else (name, repr(equation.params))
        return _Dependence(degree, _SUMS if layout == _SUMS else (layout, step))
    if name in _COMBINING or (name == "dot_general" and len(varying) == 1):
        return _Dependence(degree, _SUMS)
    if _is_linear(equation, inputs):
        return _Dependence(degree, layout)
    if not _is_elementwise(equation) or layout == _SUMS:
        return _UNKNOWN
    if name == "mul":
        return _Dependence(sum(dependence.degree for dependence in varying), layout)
    power = 2 if name == "square" else equation.params["y"] if name == "integer_pow" else 0
    return _Dependence(degree * power if power > 0 else math.inf, layout)


def _is_elementwise(equation: JaxprEqn) -> bool:
    """No operand may lose an axis, as it does when a bitcast packs several entries into one."""
    atoms: list[Any] = [equation.outvars[0], *equation.invars]
    ranks = [len(atom.aval.shape) for atom in atoms]
    return equation.primitive.name in _ELEMENTWISE and set(ranks) <= {0, ranks[0]}


def _is_linear(equation: JaxprEqn, inputs: list[_Dependence | None]) -> bool:
    match equation.primitive.name:
        case "mul":
            return not all(inputs)
        case "div":
            return inputs[1] is None
        case "select_n":
            return inputs[0] is None
        case "convert_element_type":
            return equation.params["new_dtype"].kind == "f"
        case name:
            return name in _ADDITIVE
