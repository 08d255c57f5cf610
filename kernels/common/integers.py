"""Sizes of tiles and grids, worked out on the host."""


# Triton's own two are constexpr functions, which cost microseconds when called from the host.
def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def next_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()
