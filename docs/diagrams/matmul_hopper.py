"""The diagrams of docs/learn/matmul.md from Hopper on: who does what, and when."""

from drawing import BLUE, GREEN, GREY, ORANGE, PURPLE, SERIES, WHITE, Box, Diagram, Span


def matmul_stage() -> Diagram:
    d = Diagram(310, "One stage of the Hopper matmul, and the two warpgroups that multiply it")
    a = d.grid((44, 132), 2, 1, 72, lambda *_: BLUE, lambda *_: "64 × 64")
    b = d.grid((144, 36), 1, 4, 72, lambda *_: ORANGE, lambda *_: "64 × 64")
    c = d.grid((144, 132), 8, 1, (288, 18), lambda warp, _: GREEN, lambda warp, _: f"warp {warp}")
    d.bracket(a, "left", "A: 128 × 64")
    d.bracket(b, "top", "B: 64 × 256")
    d.bracket(c, "bottom", "the sums, in registers: 128 × 256")
    d.text((72, 72), "a stage, in\nshared memory")
    for warpgroup in range(2):
        sums = d.outline(c.cell(4 * warpgroup, 0, 4))
        d.arrow(a.cell(warpgroup, 0).side("right"), sums.side("left"))
        d.text((444, sums.centre[1]), f"group {warpgroup}", upward=True)
    for panel in range(4):
        d.arrow(b.cell(0, panel).side("bottom"), c.at((panel + 0.5) / 4, 0))
    return d


def matmul_ring() -> Diagram:
    d = Diagram(376, "A barrier for the block idles the tensor cores; a ring of stages does not")
    unit = 36

    def step(number: int, start: float, length: float = 1) -> Span:
        return Span(start, start + length, str(number), SERIES[number % 4])

    d.heading(18, "A barrier after each step")
    for group in range(2):
        spans = [step(i, 2.5 * i + group) for i in range(4)]
        d.lane(36 + 32 * group, f"warpgroup {group}", spans, unit)
    for i in range(4):
        gap = d.box(Box(100 + (2.5 * i + 2) * unit, 36, unit / 2, 58), GREY)
        d.text(gap.centre, "barrier", upward=True)

    d.heading(130, "A producer and two consumers")
    first = d.lane(150, "consumer 0", [step(i, 2 * i) for i in range(5)], unit)
    copies = d.lane(218, "producer", [step(i + 3, 2 * i, 1.6) for i in range(5)], unit)
    second = d.lane(286, "consumer 1", [step(i, 2 * i + 1) for i in range(5)], unit)
    d.arrow(second[0].at(1, 0), copies[1].at(0, 1))
    d.text((180, 266), "empty: both have finished step 0", "start")
    d.arrow(copies[1].at(1, 0), (copies[1].at(1, 0)[0], 206), (388, 206), first[4].at(0, 1))
    d.text((380, 194), "full: step 4 has arrived", "end")
    d.text((240, 334), "Numbers are steps along K. Time runs to the right.")
    d.legend(358, [(colour, f"stage {i}") for i, colour in enumerate(SERIES)], x=80)
    return d


def matmul_tile_order() -> Diagram:
    d = Diagram(286, "The tiles of a 4096 × 4096 result that run together, in two orders")
    orders = (
        ("row by row", 4, 1, ((0,), (1,), (2,), (3,)), "1,024 rows of A,\n4,096 columns of B"),
        ("in bands of 16", 2, 2, ((0, 1), (3, 2)), "2,048 rows of A,\n2,048 columns of B"),
    )
    for index, (name, down, across, waves, reads) in enumerate(orders):
        x = 40 + 232 * index
        c = d.grid((x, 56), down, across, (176 / across, 176 / down))
        for row, numbers in enumerate(waves):
            for column, wave in enumerate(numbers):
                d.box(c.cell(row, column), WHITE if wave else GREEN, f"wave {wave + 1}")
        d.grid((x - 20, 56), down, 1, (14, 176 / down), lambda row, _: WHITE if row else BLUE)
        d.grid((x, 36), 1, across, (176 / across, 14), lambda _, at: WHITE if at else ORANGE)
        d.text((c.centre[0], 18), name, bold=True)
        d.text((c.centre[0], 258), reads)
    return d


def matmul_waves() -> Diagram:
    d = Diagram(262, "The busy SMs of an H100 on a 3072 × 3072 result, with tiles of two sizes")
    sms, height = 132, 150
    for x, columns, tiles in ((44, 256, 288), (288, 192, 384)):
        wave_width, busy = columns / 4, tiles // 3
        card = d.box(Box(x, 56, 3 * wave_width, height), GREY)
        d.text((card.centre[0], 28), f"{tiles} tiles of\n128 × {columns}", bold=True)
        top = card.y + height * (1 - busy / sms)
        for wave in range(3):
            d.box(
                Box(x + wave * wave_width, top, wave_width, height * busy / sms), GREEN, f"{busy}"
            )
        d.bracket(card, "left", "132 SMs")
        d.arrow((x, 218), (x + card.width, 218))
        d.text((card.centre[0], 232), "time: three waves")
    d.text((140, 76), "36 idle")
    return d


def matmul_epilogue() -> Diagram:
    d = Diagram(226, "One tile holds the sums of gate and of up, so a thread can combine them")
    sums = d.grid((40, 64), 1, 2, 116, lambda _, half: (BLUE, ORANGE)[half])
    result = d.box(Box(348, 64, 116, 116), GREEN)
    gate, up = sums.cell(0, 0), sums.cell(0, 1)
    d.bracket(sums, "left", "128 rows of x")
    for box, above, name, column in (
        (gate, "128 rows of\ngate_weight", "gate", "j"),
        (up, "128 rows of\nup_weight", "up", "j + 128"),
        (result, "128 columns of\nthe result", "silu(gate) × up", "j"),
    ):
        d.text((box.centre[0], 38), above)
        d.text(box.at(0.5, 0.8), name, bold=True)
        d.dot(box.at(0.3, 0.35))
        d.text(box.at(0.38, 0.35), column, "start")
    d.arrow(sums.side("right"), result.side("left"))
    d.text((310, 108), "epilogue")
    d.text((240, 204), "The three dots are in the registers of one thread.")
    return d


def matmul_spread_epilogue() -> Diagram:
    d = Diagram(236, "The gate between two tiles, and behind the products of the next tile")
    unit = 44

    def products(start: float, count: int, is_next: bool) -> list[Span]:
        colour = ORANGE if is_next else BLUE
        return [Span(start + i, start + i + 1, "", colour) for i in range(count)]

    def gates(*starts: float) -> list[Span]:
        return [Span(start, start + 0.9, "gate", PURPLE) for start in starts]

    rounding = Span(2, 2.3, "", GREY)
    d.heading(18, "Between the tiles")
    d.lane(34, "tensor cores", products(0, 2, False) + products(4.1, 4, True), unit)
    d.lane(66, "threads", [rounding, *gates(2.3, 3.2)], unit)
    d.heading(116, "Spread over the next tile")
    d.lane(132, "tensor cores", products(0, 2, False) + products(2.3, 4, True), unit)
    d.lane(164, "threads", [rounding, *gates(3.35, 4.35)], unit)
    d.legend(
        214, [(BLUE, "a tile's last steps"), (GREY, "rounding"), (ORANGE, "the next tile's first")]
    )
    return d


DIAGRAMS = [
    matmul_stage,
    matmul_ring,
    matmul_tile_order,
    matmul_waves,
    matmul_epilogue,
    matmul_spread_epilogue,
]
