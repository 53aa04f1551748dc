"""How an epoch's draws are cut into steps.

Rank r takes draws r, r + world, and so on. All ranks cut at the same draws, so that they take
equally many steps and have consumed a prefix of the plan after each.
"""

from itertools import pairwise


def steps(start: int, total: int, world: int, batch_size: int, drop_last: bool) -> list[range]:
    """The draws of each step, for all ranks together, from draw `start` on."""
    stride = world * batch_size
    if drop_last:
        return [range(at, at + stride) for at in range(start, total - stride + 1, stride)]
    cuts = [*range(start, total, stride), total]
    if len(cuts) > 2 and total - cuts[-2] < world and batch_size > 1:
        # The last step would leave a rank without a sample, so each brings one from the step
        # before. Otherwise it would take a filler, and validation would count that twice.
        cuts[-2] -= world
    return [range(first, end) for first, end in pairwise(cuts)]
