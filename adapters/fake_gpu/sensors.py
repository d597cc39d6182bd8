"""Works out a simulated GPU's power, clocks and temperature from how busy it is.

The figures are kept out of `Model`, which is stored: a GPU whose model differs from the stored one is
installed afresh, and would lose its settings in an upgrade.
"""

from dataclasses import dataclass
from typing import NamedTuple

from adapters.fake_gpu.models import MODELS, Model
from core.model.sample import ThrottleReason

_IDLE_POWER_RATIO = 0.15
_IDLE_CELSIUS, _BUSY_CELSIUS = 32, 74
_MEMORY_WARMER_BY_CELSIUS = 4
_IDLE_SM_MHZ = 345


class _Ratings(NamedTuple):
    watts: int = 250
    sm_mhz: int = 1500
    memory_mhz: int = 5001
    slowdown_celsius: int = 85
    has_memory_sensor: bool = False


_BY_MODEL = {
    "k80": _Ratings(149, 875, 2505, 88),
    "p4": _Ratings(75, 1531, 3003, 88),
    "p40": _Ratings(250, 1531, 3615, 88),
    "p100": _Ratings(250, 1328, 715, 82),
    "v100": _Ratings(300, 1530, 877, 83, has_memory_sensor=True),
    "v100-32gb": _Ratings(300, 1530, 877, 83, has_memory_sensor=True),
    "v100-pcie": _Ratings(250, 1380, 877, 83, has_memory_sensor=True),
    "t4": _Ratings(70, 1590, 5001, 85),
    "a10": _Ratings(150, 1695, 6251, 88),
    "a10g": _Ratings(300, 1710, 6251, 88),
    "a30": _Ratings(165, 1440, 1215, 85, has_memory_sensor=True),
    "a100-40gb": _Ratings(400, 1410, 1215, 85, has_memory_sensor=True),
    "a100-80gb": _Ratings(400, 1410, 1593, 85, has_memory_sensor=True),
    "a100-80gb-pcie": _Ratings(300, 1410, 1512, 85, has_memory_sensor=True),
    "l4": _Ratings(72, 2040, 6251, 87),
    "l40s": _Ratings(350, 2520, 9001, 87),
    "rtx3090": _Ratings(350, 2100, 9751, 83),
    "rtx4090": _Ratings(450, 2520, 10501, 84),
    "h100": _Ratings(700, 1980, 2619, 87, has_memory_sensor=True),
    "h100-nvl": _Ratings(400, 1785, 2619, 87, has_memory_sensor=True),
    "h200": _Ratings(700, 1980, 3201, 87, has_memory_sensor=True),
    "b200": _Ratings(1000, 1965, 3996, 87, has_memory_sensor=True),
    "gb10": _Ratings(140, 2418, 4266, 87),
}
_BY_PRODUCT = {MODELS[name].product_name: ratings for name, ratings in _BY_MODEL.items()}


@dataclass(frozen=True)
class Sensors:
    celsius: int
    memory_celsius: int | None
    milliwatts: int
    limit_milliwatts: int
    sm_mhz: int
    memory_mhz: int
    throttling: frozenset[ThrottleReason]


def read_sensors(model: Model, busy_ratio: float, held_celsius: int | None) -> Sensors:
    """Return the readings of a GPU that is this busy. One with a product name of its own gets defaults."""
    ratings = _BY_PRODUCT.get(model.product_name, _Ratings())
    from_load = round(_IDLE_CELSIUS + (_BUSY_CELSIUS - _IDLE_CELSIUS) * busy_ratio)
    celsius = from_load if held_celsius is None else held_celsius
    is_too_hot = celsius > ratings.slowdown_celsius
    speed = 0.5 if is_too_hot else 1
    power_ratio = _IDLE_POWER_RATIO + (1 - _IDLE_POWER_RATIO) * busy_ratio * speed
    milliwatts, limit = round(ratings.watts * 1000 * power_ratio), ratings.watts * 1000
    reasons = {ThrottleReason.THERMAL: is_too_hot, ThrottleReason.POWER_CAP: milliwatts >= limit}
    return Sensors(
        celsius=celsius,
        memory_celsius=celsius + _MEMORY_WARMER_BY_CELSIUS if ratings.has_memory_sensor else None,
        milliwatts=milliwatts,
        limit_milliwatts=limit,
        sm_mhz=round(ratings.sm_mhz * speed) if busy_ratio else _IDLE_SM_MHZ,
        memory_mhz=ratings.memory_mhz,
        throttling=frozenset(reason for reason, applies in reasons.items() if applies),
    )
