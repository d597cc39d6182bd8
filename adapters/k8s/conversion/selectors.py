"""The selector of NVIDIA's GpuClaimParameters, as CEL over the attributes that are published today."""

import json
import re
from collections.abc import Callable

from adapters.k8s.conversion.spot import Spot
from core.devices import DRIVER_NAME
from core.quantity import parse_quantity

ATTRIBUTES = f'device.attributes["{DRIVER_NAME}"]'
_CAPACITY = f'device.capacity["{DRIVER_NAME}"]'
_OPERATORS = {
    "Equals": "==",
    "LessThan": "<",
    "LessThanOrEqualTo": "<=",
    "GreaterThan": ">",
    "GreaterThanOrEqualTo": ">=",
}


def selector_cel(selector: Spot, nested: bool = False) -> str:
    names = list(selector.fields(*_TRANSLATIONS))
    if len(names) != 1:
        selector.refuse("must hold exactly one condition", "Join several with andExpression or orExpression")
    cel = "".join(_TRANSLATIONS[name](selector[name]) for name in names if name in _TRANSLATIONS)
    return f"({cel})" if nested and names in (["andExpression"], ["orExpression"]) else cel


def literal(text: str) -> str:
    """JSON's escapes are all CEL's too."""
    return json.dumps(text, ensure_ascii=False)


def _joined(operator: str, operands: Spot) -> str:
    if operands.value == []:
        operands.refuse("is empty", "Remove it")
    return f" {operator} ".join(selector_cel(operand, nested=True) for operand in operands.items())


def _glob(pattern: Spot) -> str:
    """NVIDIA's patterns ignored case, and matched anywhere in the value."""
    parts = (re.sub(r"[\\.+?()|\[\]{}^$]", r"\\\g<0>", part) for part in pattern.read(str).split("*"))
    return f"{ATTRIBUTES}.{pattern.path[-1]}.matches({literal('(?i)' + '.*'.join(filter(None, parts)))})"


def _memory(comparison: Spot) -> str:
    amount = str(comparison["value"].value)
    try:
        parse_quantity(amount)
    except ValueError:
        comparison["value"].refuse("must be a quantity, such as 16Gi", "Correct it")
    # A card with unified memory publishes none, and a selector that fails stops its pod on every node.
    test = _compared(f"{_CAPACITY}.memory", f"quantity({literal(amount)})", comparison)
    return f'"memory" in {_CAPACITY} && {test}'


def _version(comparison: Spot) -> str:
    text = comparison["value"].read(str)
    if text and not re.fullmatch(r"v?[0-9]{1,9}(\.[0-9]{1,9}){0,2}", text):
        comparison["value"].refuse("must be a version, such as 8.0", "Correct it")
    version = ".".join([*(part.lstrip("0") or "0" for part in text.lstrip("v").split(".")), "0", "0"][:3])
    return _compared(f"{ATTRIBUTES}.{comparison.path[-1]}", f"semver({literal(version)})", comparison)


def _compared(left: str, right: str, comparison: Spot) -> str:
    operator = _OPERATORS.get(str(comparison.fields("value", "operator").get("operator")))
    if operator is None:
        comparison["operator"].refuse(f"must be one of {', '.join(_OPERATORS)}", "Correct it")
    return f"{left}.compareTo({right}) {operator} 0"


def _mig_enabled(wanted: Spot) -> str:
    if wanted.read(bool):
        remedy = "Claim its partitions from the class mig.nvidia.com"
        wanted.refuse("asks for a whole card in MIG mode, which is no longer a device", remedy)
    return f'{ATTRIBUTES}.type == "gpu"'


_TRANSLATIONS: dict[str, Callable[[Spot], str]] = {
    "andExpression": lambda operands: _joined("&&", operands),
    "orExpression": lambda operands: _joined("||", operands),
    "index": lambda index: f"{ATTRIBUTES}.index == {index.read(int)}",
    "uuid": lambda uuid: f"{ATTRIBUTES}.uuid == {literal(uuid.read(str))}",
    "migEnabled": _mig_enabled,
    "memory": _memory,
    **dict.fromkeys(("productName", "brand", "architecture"), _glob),
    **dict.fromkeys(("cudaComputeCapability", "driverVersion", "cudaDriverVersion"), _version),
}
