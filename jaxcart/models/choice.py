"""Reads ``model=``, and chooses the default."""

from collections.abc import Sequence
from typing import Any

from jaxcart.data.columns import Column
from jaxcart.engine.model import Model
from jaxcart.models.curve import CurveCART
from jaxcart.models.surface import SurfaceCART
from jaxcart.models.table.forest import Forest

_CURVE = CurveCART()  # built once, as its checks would slow a small fit


def read_model(model: Any, columns: Sequence[Column], image_shape: tuple[int, ...] | None) -> Model:
    if isinstance(model, Model):
        return model
    if model is not None:
        raise TypeError(f"model must be a jaxcart model, such as DyadicCART(). Got {model!r}.")
    if len(columns) == 1:
        return _CURVE
    is_surface = len(columns) <= 3 and not any(column.categories for column in columns)
    return SurfaceCART() if image_shape is not None or is_surface else Forest()
