"""The partitions that each model offers. Sizes shift a little between real driver releases."""

from dataclasses import replace

from core.mig import Profile

_MIB = 1024**2

# Gigabytes in the name, MiB, multiprocessors, copy engines, decoders, JPEG engines, OFA engines.
_Figures = tuple[int, int, int, int, int, int, int]
# Profile ID, compute slices, memory slices, starts, most at once.
_Shape = tuple[int, int, int, tuple[int, ...], int]

_SEVEN_SLICES: tuple[_Shape, ...] = (
    (19, 1, 1, (0, 1, 2, 3, 4, 5, 6), 7),
    (15, 1, 2, (0, 2, 4, 6), 4),
    (14, 2, 2, (0, 2, 4), 3),
    (9, 3, 4, (0, 4), 2),
    (5, 4, 4, (0,), 1),
    (0, 7, 8, (0,), 1),
)


def _profile(shape: _Shape, figures: _Figures) -> Profile:
    gb, mib, multiprocessors, copy_engines, decoders, jpeg, ofa = figures
    plain = Profile(f"{shape[1]}g.{gb}gb", *shape, mib * _MIB, multiprocessors, copy_engines, decoders)
    return replace(plain, jpeg_engines=jpeg, ofa_engines=ofa)


def _and_with_media(plain: Profile, profile_id: int) -> tuple[Profile, Profile]:
    """The +me form takes the card's only OFA engine, so there can be but one."""
    media = replace(plain, name=f"{plain.name}+me", id=profile_id, most=1, jpeg_engines=1, ofa_engines=1)
    return plain, replace(media, decoders=plain.decoders or 1)


def _seven_slices(*rows: _Figures) -> tuple[Profile, ...]:
    smallest, *others = map(_profile, _SEVEN_SLICES, rows)
    return (*_and_with_media(smallest, 20), *others)


A30 = (
    *_and_with_media(_profile((14, 1, 1, (0, 1, 2, 3), 4), (6, 5952, 14, 1, 1, 0, 0)), 21),
    *_and_with_media(_profile((5, 2, 2, (0, 2), 2), (12, 11968, 28, 2, 2, 0, 0)), 6),
    _profile((0, 4, 4, (0,), 1), (24, 24000, 56, 4, 4, 1, 1)),
)
A100_40GB = _seven_slices(
    (5, 4864, 14, 1, 0, 0, 0),
    (10, 9856, 14, 1, 1, 0, 0),
    (10, 9856, 28, 2, 1, 0, 0),
    (20, 19968, 42, 3, 2, 0, 0),
    (20, 19968, 56, 4, 2, 0, 0),
    (40, 40192, 98, 7, 5, 1, 1),
)
A100_80GB = _seven_slices(
    (10, 9728, 14, 1, 0, 0, 0),
    (20, 19968, 14, 1, 1, 0, 0),
    (20, 19968, 28, 2, 1, 0, 0),
    (40, 40192, 42, 3, 2, 0, 0),
    (40, 40192, 56, 4, 2, 0, 0),
    (80, 80896, 98, 7, 5, 1, 1),
)
H100 = _seven_slices(
    (10, 9984, 16, 1, 1, 1, 0),
    (20, 20096, 26, 1, 1, 1, 0),
    (20, 20096, 32, 2, 2, 2, 0),
    (40, 40448, 60, 3, 3, 3, 0),
    (40, 40448, 64, 4, 4, 4, 0),
    (80, 81152, 132, 8, 7, 7, 1),
)
H200 = _seven_slices(
    (18, 16384, 16, 1, 1, 1, 0),
    (35, 33024, 26, 1, 1, 1, 0),
    (35, 33024, 32, 2, 2, 2, 0),
    (71, 71168, 60, 3, 3, 3, 0),
    (71, 71168, 64, 4, 4, 4, 0),
    (141, 143360, 132, 8, 7, 7, 1),
)
B200 = _seven_slices(
    (23, 20992, 18, 2, 1, 1, 0),
    (45, 45312, 30, 2, 1, 1, 0),
    (45, 45312, 36, 4, 2, 2, 0),
    (90, 91648, 72, 6, 3, 3, 0),
    (90, 91648, 72, 8, 4, 4, 0),
    (180, 182784, 148, 16, 7, 7, 1),
)
