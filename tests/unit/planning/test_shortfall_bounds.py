"""The bounds on the GPUs that are short, against exhaustive search on small seeded cases."""

import math
import random
from collections import Counter
from fractions import Fraction
from itertools import combinations, count

from core.planning.shortfall.bounds import SlotDemand, Supply, competing, enough_gpus, fewest_gpus
from core.planning.shortfall.slots import WHOLE, Piece, SlotSize

GPU = SlotSize("any", Fraction(1))


def can_pack(sizes, rooms):
    if not sizes:
        return True
    first, *rest = sizes
    choices = {room: n for n, room in enumerate(rooms) if room >= first}.values()
    return any(can_pack(rest, [*rooms[:n], rooms[n] - first, *rooms[n + 1 :]]) for n in choices)


def test_the_true_number_of_gpus_for_shares_lies_between_the_bounds():
    tight = 0
    for seed in range(150):
        draw = random.Random(seed)
        held, waiting = ([draw.randint(1, 20) for _ in range(draw.randint(1, most))] for most in (3, 5))
        pieces = {size: Piece(*[Fraction(size, 20)] * 2) for size in (*held, *waiting)}
        supply = Supply(GPU, len(held), Counter(pieces[size] for size in held))
        demands = [SlotDemand(1, {supply: {(pieces[size], 1)}}) for size in waiting]
        every = sorted(held + waiting, reverse=True)
        lacking = next(more for more in count() if can_pack(every, [20] * (len(held) + more)))

        least = math.ceil(fewest_gpus(demands))
        assert least <= lacking <= enough_gpus(demands), seed
        tight += least == lacking
    assert tight >= 140


def test_whole_gpus_are_short_by_as_many_as_the_worst_set_of_demands_lacks():
    for seed in range(150):
        draw = random.Random(seed)
        supplies = [Supply(GPU, draw.randint(0, 6)) for _ in range(4)]
        demands = [
            SlotDemand(
                draw.randint(1, 6), {it: {(WHOLE, 1)} for it in draw.sample(supplies, draw.randint(1, 3))}
            )
            for _ in range(5)
        ]
        lacking = max(
            sum(it.count for it in some)
            - sum(it.slots for it in {each for it in some for each in it.options})
            for size in range(6)
            for some in combinations(demands, size)
        )

        assert sum(map(fewest_gpus, competing(demands))) == lacking, seed
