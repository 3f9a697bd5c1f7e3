"""Reads from its jaxpr how a log density depends on f, so that a good proposal can be chosen.

Probing at random points could not choose what to compile when the data are traced. The reading only
chooses: the moves are checked against the density itself. What it does not recognise is coupled.
"""

import enum
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jaxtyping import Array, Float


class Form(enum.Enum):
    """The shape of a log density in f, from the easiest to the hardest."""

    GAUSSIAN = "a sum over the rows of f, quadratic in each"
    SEPARABLE = "a sum over the rows of f"
    TIED = "quadratic, with products of different rows"
    COUPLED = "anything else"


class _Dependence(NamedTuple):
    """How the entries of an array depend on f."""

    degree: float  # as a polynomial; 0 for a constant
    # _SUMS, _TANGLED, or a name for the way in which each entry is tied to one entry of f. For a
    # constant it names the value, so that an index that is written twice is known to be the same.
    layout: Hashable
    row_axes: int = 0  # the place along this many first axes settles which entry of f that is


_SUMS = "each entry is a sum of terms in one entry of f each"
_TANGLED = "nothing is known"
_UNKNOWN = _Dependence(math.inf, _TANGLED)

_CALLS = {"jit", "closed_call", "checkpoint", "remat", "remat2"}
_CUSTOM_CALLS = {"custom_jvp_call", "custom_vjp_call"}
_REARRANGING = {
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "tile"),
    *("gather", "dynamic_slice"),
}
_ADDITIVE = {"add", "add_any", "sub", "neg", "copy"}
_COMBINING = {
    *("reduce_sum", "cumsum", "concatenate", "stack", "pad", "split"),
    *("scatter", "scatter-add", "dynamic_update_slice"),
}
_REDUCING = {"reduce_max", "reduce_min", "reduce_and", "reduce_or", "reduce_prod"}
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}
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
    """The easiest form that ``log_density`` is seen to have, for arguments like ``f``."""
    (result,) = _follow(jax.make_jaxpr(log_density)(f), [_Dependence(1, "f", 1)])
    if result.layout == _TANGLED:
        return Form.TIED if result.degree == 2 else Form.COUPLED
    return Form.GAUSSIAN if result.degree in (0, 2) else Form.SEPARABLE


def _follow(jaxpr: Jaxpr, arguments: Sequence[_Dependence]) -> list[_Dependence]:
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    known.update(zip(jaxpr.constvars, map(_constant, jaxpr.consts), strict=True))

    def read(atoms: Sequence[Any]) -> list[_Dependence]:
        return [_constant(atom.val) if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _outputs(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def _constant(value: Any) -> _Dependence:
    is_index = jax.typeof(value).dtype in (int, np.int32, bool)
    is_readable = is_index and not isinstance(value, jax.core.Tracer)
    return _Dependence(0, np.asarray(value).tobytes() if is_readable else id(value))


def _outputs(equation: JaxprEqn, inputs: list[_Dependence]) -> list[_Dependence]:
    name, params, count = equation.primitive.name, equation.params, len(equation.outvars)
    if any(isinstance(atom.aval, jax.ref.AbstractRef) for atom in equation.invars):
        return [_UNKNOWN] * count  # anything may have been written there
    if name in _CALLS:
        return _follow(params.get("jaxpr") or params["call_jaxpr"], inputs)
    if name in _CUSTOM_CALLS:  # its derivative need not be that of the polynomial that it may be
        outputs = _follow(params["call_jaxpr"], inputs)
        return [each._replace(degree=math.inf) if each.degree else each for each in outputs]
    # NumPyro checks that a value is a number. Such tests of a polynomial hardly ever change.
    is_check = name in ("eq", "ne", "is_finite") and all(each.degree < math.inf for each in inputs)
    if is_check or not any(each.degree for each in inputs):
        return [_Dependence(0, _name(equation, inputs, place)) for place in range(count)]
    if name == "scan":
        return [_Dependence(degree, _TANGLED) for degree in _scan_degrees(equation, inputs)]
    return [_Dependence(_degree(equation, inputs), *_layout(equation, inputs))] * count


def _name(equation: JaxprEqn, inputs: list[_Dependence], place: int = 0) -> int:
    shapes = [atom.aval.shape for atom in equation.invars]  # type: ignore[attr-defined]
    return hash((equation.primitive, repr(equation.params), place, *shapes, *inputs))


def _degree(equation: JaxprEqn, inputs: list[_Dependence]) -> float:
    name, degrees = equation.primitive.name, [each.degree for each in inputs]
    if name in _PRODUCTS:
        return sum(degrees)
    if _is_linear(equation, inputs):
        return max(degrees)
    power = 2 if name == "square" else equation.params["y"] if name == "integer_pow" else 0
    return degrees[0] * power if power > 0 else math.inf


def _scan_degrees(equation: JaxprEqn, inputs: list[_Dependence]) -> list[float]:
    """Those of the body's outputs, if a few turns of it leave the carry's as they are."""
    # What is scanned over, and what is stacked, have one axis less in the body. They come last.
    body = equation.params["jaxpr"]
    stop, count = (
        sum(atom.aval.shape == aval.shape for atom, aval in zip(atoms, avals, strict=True))  # type: ignore[attr-defined]
        for atoms, avals in ((equation.invars, body.in_avals), (equation.outvars, body.out_avals))
    )
    degrees = [each.degree for each in inputs]
    for _ in range(count + 2):
        outputs = _follow(body, [_Dependence(d, _TANGLED) for d in degrees])
        before = degrees[stop - count : stop]
        after = [max(d, each.degree) for d, each in zip(before, outputs, strict=False)]
        if after == before:
            return [*after, *(each.degree for each in outputs[count:])]
        degrees[stop - count : stop] = after
    return [math.inf] * len(equation.outvars)


def _layout(equation: JaxprEqn, inputs: list[_Dependence]) -> tuple[Hashable, int]:
    name, varying = equation.primitive.name, [each for each in inputs if each.degree]
    layouts, row_axes = {each.layout for each in varying}, max(each.row_axes for each in varying)
    if _TANGLED in layouts:
        return _TANGLED, 0
    layout, is_linear = layouts.pop() if len(layouts) == 1 else _SUMS, _is_linear(equation, inputs)
    if layout != _SUMS and (_is_elementwise(equation) or _keeps_rows(equation, inputs, row_axes)):
        return layout, row_axes
    if layout != _SUMS and is_linear and name in _REARRANGING:
        return _name(equation, inputs), equation.outvars[0].aval.ndim  # type: ignore[attr-defined]
    return _SUMS if is_linear else _TANGLED, 0


def _is_elementwise(equation: JaxprEqn) -> bool:
    """No operand may lose an axis, as it does when a bitcast packs several entries into one."""
    atoms: list[Any] = [equation.outvars[0], *equation.invars]
    ranks = [len(atom.aval.shape) for atom in atoms]
    return equation.primitive.name in _ELEMENTWISE | _ADDITIVE and set(ranks) <= {0, ranks[0]}


def _keeps_rows(equation: JaxprEqn, inputs: list[_Dependence], row_axes: int) -> bool:
    """Whether it acts on later axes alone, as a sum over the categories of each row does."""
    name, params, first = equation.primitive.name, equation.params, tuple(range(row_axes))
    if name not in _REARRANGING | _COMBINING | _REDUCING or name.startswith("scatter"):
        return False
    atoms: list[Any] = [a for a, each in zip(equation.invars, inputs, strict=True) if each.degree]
    atoms += equation.outvars
    shapes = {atom.aval.shape[:row_axes] for atom in atoms}
    kept = params.get("broadcast_dimensions", params.get("permutation", first))
    if name == "gather":
        kept = params["dimension_numbers"].operand_batching_dims
    along = [params.get(key) for key in ("axes", "axis", "dimension", "dimensions")]
    is_later = all(np.all(np.greater_equal(axes, row_axes)) for axes in along if axes is not None)
    return len(shapes) == 1 and tuple(kept[:row_axes]) == first and is_later


def _is_linear(equation: JaxprEqn, inputs: list[_Dependence]) -> bool:
    varies = [each.degree > 0 for each in inputs]
    match equation.primitive.name:
        case name if name in _PRODUCTS:
            return not all(varies)
        case "div":
            return not varies[1]
        case "select_n" | "triangular_solve":
            return not varies[0]
        case "custom_linear_solve":
            return not any(varies[: sum(equation.params["const_lengths"])])
        case "convert_element_type":
            return equation.params["new_dtype"].kind == "f"
        case name:
            atoms: list[Any] = [a for a, is_f in zip(equation.invars, varies, strict=True) if is_f]
            is_index = any(atom.aval.dtype.kind in "iu" for atom in atoms)
            return name in _ADDITIVE | _REARRANGING | _COMBINING and not is_index
