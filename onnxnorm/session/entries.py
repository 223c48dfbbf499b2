"""The two ways into `open_session`. Both take the place of the method in which onnxruntime opens a model."""

import onnxruntime as ort

from ..ops.schema import check_precision
from .conversions import Settings
from .opening import Providers, open_session

_create_on_stock = ort.InferenceSession._create_inference_session
_settings: Settings | None = None


def _create(session: ort.InferenceSession, providers: Providers, *rest: object, **named: object) -> None:
    """onnxruntime comes here again from `set_providers`, and when a provider fails."""

    def create() -> None:
        _create_on_stock(session, providers, *rest, **named)

    if getattr(session, "opens_as_given", False):
        create()
    else:
        open_session(session, create, providers, _settings or Settings())


class InferenceSession(ort.InferenceSession):
    """Takes onnxruntime's arguments, and runs the model on our kernels as `enable` describes.

    It works at full precision, unless `enable` has chosen another.
    """

    _create_inference_session = _create


def enable(precision: str = "full", skip_padding: bool = False) -> None:
    """Makes every CPU session that this process opens from now on run on our kernels.

    A model that is not converted yet is converted and verified as it opens, and kept in the cache. One for
    which that fails runs as it is, with a warning. `status` tells which happened.

    Args:
        precision: "full", "fast" for 16-bit products, or "int8" for 8-bit ones where those will do.
        skip_padding: Whether outputs that have a row for each position may be 0 at the padded ones.
    """
    global _settings
    check_precision(precision)
    _settings = Settings(precision, bool(skip_padding))
    # On the class itself, since libraries import it by name, or subclass it, before this is called.
    ort.InferenceSession._create_inference_session = _create


def disable() -> None:
    """Ends `enable`. Sessions that are open keep their kernels."""
    global _settings
    _settings = None
    ort.InferenceSession._create_inference_session = _create_on_stock
