"""A time loop that has products, as the launches that make up each step."""

from __future__ import annotations

from collections.abc import Iterator

from elman.kernels.stages import Product
from elman.kernels.triton import dots
from elman.kernels.triton.code import Kernel
from elman.kernels.triton.maps import STEP_TILE, map_kernel, product_kernel
from elman.kernels.triton.schedule import Fused, Schedule, operands, read, results, written

Tile = tuple[int, int]  # rows and columns
TILE = (16, 16)  # on an H100, a batch that needs taller tiles is as fast through cuBLAS
MAX_TRAFFIC = 8 << 20  # floats that a product's programs may read between them


class Steps:
    """With a tile, each product is part of the kernel after it. Without, it is left to the caller."""

    def __init__(self, schedule: Schedule, precision: str, tile: Tile | None) -> None:
        self.schedule, self.precision, self.tile = schedule, precision, tile
        mapped = written([tuple(schedule.maps)])
        # The buffers whose 16-bit copies the kernels write, to save the caller a launch for converting them.
        self.copied = schedule.buffers(
            slot
            for product in schedule.products
            for slot in operands(product)
            if tile is None and "float16" in precision and mapped.issuperset(operands(product))
        )
        (_, head), *middle, (products, tail) = _units(schedule)
        body = [launch for before, maps in middle for launch in self._launches(before, maps)]
        self._start = self._launches((), head)
        self._turn = body + self._launches(products, tail, head)
        self._end = body + self._launches(products, tail)

    def launches(self, steps: int) -> Iterator[tuple[int, Product | Kernel]]:
        """Each launch, after the number of the step that it begins in."""
        yield from ((0, launch) for launch in self._start)
        for step in range(steps):
            yield from ((step, launch) for launch in (self._turn if step < steps - 1 else self._end))

    def _launches(self, products: tuple[Product, ...], *steps: Fused) -> list[Product | Kernel]:
        if self.tile and products:
            return [product_kernel(self.schedule, products, steps, self.tile, self.precision)]
        return [*products, map_kernel(self.schedule, steps, STEP_TILE, self.copied)]


def choose_tile(schedule: Schedule, precision: str, batch: int, processors: int) -> Tile | None:
    """Small tiles save a launch for each product, but read the same operands many times over."""
    if precision == "ieee" or schedule.reduces(schedule.maps):
        return None
    for products, _ in _units(schedule):
        if written(products).intersection(read(products)):
            return None
    if any(len(results(product)) > dots.MAX_RESULTS for product in schedule.products):
        return None
    widest = max(slot.width for product in schedule.products for slot in results(product))
    rows, columns = TILE
    programs = -(-batch // rows) * -(-widest // columns)
    each = max(
        (rows + columns * len(results(product))) * sum(slot.width for slot in operands(product))
        for product in schedule.products
    )
    return TILE if programs <= processors and programs * each <= MAX_TRAFFIC else None


def _units(schedule: Schedule) -> Iterator[tuple[tuple[Product, ...], Fused]]:
    """Each run of maps, with the products just before it. The loop starts and ends with maps."""
    products: list[Product] = []
    for launch in schedule.loop:
        if isinstance(launch, Product):
            products.append(launch)
        elif isinstance(launch, tuple):
            yield tuple(products), launch
            products.clear()
