"""Fixes the keys of state.json: `key` for a field of the state, and aliases for the core's classes in it."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field, PlainSerializer, ValidateAs

from core.model.gpu import MigPlacement, MigProfile, Xid


def key(name: str) -> object:
    """Return the annotation that stores a field under this key, whatever the field is called."""
    return Field(alias=name)


@dataclass
class _Profile:
    name: Annotated[str, key("name")]
    id: Annotated[int, key("id")]
    compute_slices: Annotated[int, key("compute_slices")]
    memory_slices: Annotated[int, key("memory_slices")]
    starts: Annotated[tuple[int, ...], key("starts")]
    max_instances: Annotated[int, key("most")]
    memory_bytes: Annotated[int, key("memory_bytes")]
    multiprocessors: Annotated[int, key("multiprocessors")]
    copy_engines: Annotated[int, key("copy_engines")] = 0
    decoders: Annotated[int, key("decoders")] = 0
    encoders: Annotated[int, key("encoders")] = 0
    jpeg_engines: Annotated[int, key("jpeg_engines")] = 0
    ofa_engines: Annotated[int, key("ofa_engines")] = 0


def _convert_profile(
    kind: type[MigProfile | _Profile], profile: MigProfile | _Profile
) -> MigProfile | _Profile:
    return kind(
        name=profile.name,
        id=profile.id,
        compute_slices=profile.compute_slices,
        memory_slices=profile.memory_slices,
        starts=profile.starts,
        max_instances=profile.max_instances,
        memory_bytes=profile.memory_bytes,
        multiprocessors=profile.multiprocessors,
        copy_engines=profile.copy_engines,
        decoders=profile.decoders,
        encoders=profile.encoders,
        jpeg_engines=profile.jpeg_engines,
        ofa_engines=profile.ofa_engines,
    )


KeyedProfile = Annotated[
    MigProfile,
    ValidateAs(_Profile, partial(_convert_profile, MigProfile)),
    PlainSerializer(partial(_convert_profile, _Profile), _Profile),
]


@dataclass
class _Placement:
    profile: Annotated[KeyedProfile, key("profile")]
    start: Annotated[int, key("start")]


KeyedPlacement = Annotated[
    MigPlacement,
    ValidateAs(_Placement, lambda it: MigPlacement(it.profile, it.start)),
    PlainSerializer(lambda it: _Placement(it.profile, it.start), _Placement),
]


@dataclass
class _Xid:
    uuid: Annotated[str, key("uuid")]
    number: Annotated[int, key("number")]
    instance_id: Annotated[int | None, key("instance_id")] = None


KeyedXid = Annotated[
    Xid,
    ValidateAs(_Xid, lambda it: Xid(it.uuid, it.number, it.instance_id)),
    PlainSerializer(lambda it: _Xid(it.uuid, it.number, it.instance_id), _Xid),
]
