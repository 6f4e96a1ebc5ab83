"""All that a model's files say about its training, as one flat table that can be compared."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...formats import schema
from ...formats.dialects import Dialect
from ...formats.schema import Message
from ...model.provenance import as_typed
from ...net.building import layers_under
from ...net.layers import type_of
from ...net.solver import read_solver
from ...net.text import read_net
from ...runtime.files import fingerprint
from ...runtime.generated import is_unedited
from ...vgg.generate import ModelPaths
from ..recording import WITHOUT_EFFECT

Settings = dict[str, str]  # such as base_lr, mirror, and 'drop6 dropout_ratio'

ABSENT = "absent"
_LAYER, _ORDER = " layer", "order of layers"
_PLUMBING = ("name", "type", "top", "include", "exclude", "prefetch")


def settings_in(base: Path, net: str, dialect: Dialect) -> Settings:
    """The seed is not among them."""
    paths = ModelPaths.standard(net)
    solver = read_solver(base / paths.solver(dialect), base)
    settings = {"solver": solver.method, "devices": str(solver.replicas(1))}
    settings |= _fields(solver.spec, (*WITHOUT_EFFECT, "random_seed"))
    layers = layers_under(solver.train.net, solver.train.origin, solver.train.state)
    layers = [spec for spec in layers if not type_of(spec).only_reports]
    for spec in layers:
        fields = dict(_fields(spec, _PLUMBING))
        if spec is layers[0]:  # the data layer, whose fields need no introduction
            settings |= fields
        else:
            settings[spec.name + _LAYER] = spec.type
            settings |= {f"{spec.name} {key}": value for key, value in fields.items()}
    settings[_ORDER] = mark([spec.name for spec in layers])
    if not is_unedited(base / paths.deploy):
        settings["edited deploy net"] = mark(schema.as_plain(read_net(base / paths.deploy)))
    return settings


def mark(value: object) -> str:
    """Of what is too long for a cell."""
    return f"#{fingerprint(value)[:6]}"


def _fields(message: Message, left_out: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    for field, value in message.ListFields():
        items = list(value) if hasattr(value, "extend") else [value]
        if field.name in left_out:
            continue
        if field.name == "foreign":
            yield from (
                (item.name, item.text.removeprefix(item.name).strip(" :")) for item in items
            )
        elif field.message_type:
            is_block = field.name.endswith("param")
            inner = [dict(_fields(item, ("prefetch",))) for item in items]
            for key in dict.fromkeys(key for entries in inner for key in entries):
                name = key if is_block else f"{field.name}.{key}"
                yield name, " ".join(entries.get(key, "-") for entries in inner)
        elif field.enum_type:
            yield field.name, " ".join(field.enum_type.values_by_number[n].name for n in items)
        else:
            yield field.name, " ".join(map(_shown, items))


def _shown(value: object) -> str:
    if isinstance(value, float):
        return str(as_typed(value)).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)


def of_start(settings: Settings, net: str) -> Settings:
    """The settings of the net that another one starts from, as part of the other's."""
    return {f"{net}: {key}": value for key, value in settings.items()}


def differing(tables: Sequence[Mapping[str, str]]) -> list[str]:
    """The keys on which they differ, without those that merely follow from others."""
    keys = list(dict.fromkeys(key for table in tables for key in table))
    columns = {key: [table.get(key) for table in tables] for key in keys}
    found = [key for key in keys if len(set(columns[key])) > 1]
    layers = [key.removesuffix(_LAYER) for key in found if key.endswith(_LAYER)]

    def follows(key: str) -> bool:
        own = key.rpartition(": ")[2]
        if own != key and columns.get(own) == columns[key]:  # the same change in both nets
            return True
        if own == _ORDER:
            return bool(layers)
        # Of a layer that some lack, only what differs among the others counts.
        owner = next((layer for layer in layers if key.startswith(f"{layer} ")), None)
        if owner is None or key == owner + _LAYER:
            return False
        return len({table.get(key) for table in tables if owner + _LAYER in table}) < 2

    return [key for key in found if not follows(key)]
