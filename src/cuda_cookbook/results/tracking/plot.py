"""One run's samples as an SVG. Hundreds are drawn at once, too many to wait for matplotlib."""

from html import escape

from cuda_cookbook.results.receipts.bench import Timing

WIDTH, HEIGHT = 640, 300
LEFT, RIGHT, TOP, BOTTOM = 70, 620, 40, 260
PROCESS_COLOURS = ("#0072b2", "#d55e00")

# The axis stops this many times the median above zero; a slower sample is drawn at its top.
TALLEST = 1.5


def samples_plot(timing: Timing, title: str) -> str:
    """Every sample in order, process after process, over the median and its interval."""
    samples = [(p, us) for p, process in enumerate(timing.samples_us) for us in process]
    median_us, (low_us, high_us) = timing.statistics.median_us, timing.statistics.ci95_us
    least_us = 0.99 * min(low_us, *(us for _, us in samples))
    most_us = 1.01 * min(max(high_us, *(us for _, us in samples)), TALLEST * median_us)

    def y(us: float) -> float:
        share = (min(us, most_us) - least_us) / (most_us - least_us or 1)
        return round(BOTTOM - (BOTTOM - TOP) * share, 1)

    step = (RIGHT - LEFT) / max(len(samples), 1)
    caption = f"{len(samples)} samples, coloured by process; the median and its 95% interval"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
            'font-family="sans-serif" font-size="12">',
            f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
            f'<text x="{LEFT}" y="22" font-size="14">{escape(title)}</text>',
            f'<path d="M{LEFT} {y(high_us)}H{RIGHT}V{y(low_us)}H{LEFT}z" fill="#e5e5e5"/>',
            f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}M{LEFT} {y(median_us)}H{RIGHT}" '
            'fill="none" stroke="#555"/>',
            *(
                f'<text x="{LEFT - 6}" y="{y(us) + 4}" text-anchor="end">{us:.5g} µs</text>'
                for us in (round(least_us, 2), round(median_us, 2), round(most_us, 2))
            ),
            *(
                f'<circle cx="{LEFT + (index + 0.5) * step:.1f}" cy="{y(us)}" r="2.5" '
                f'fill="{PROCESS_COLOURS[process % 2]}"/>'
                for index, (process, us) in enumerate(samples)
            ),
            f'<text x="{LEFT}" y="{BOTTOM + 24}">{caption}</text></svg>',
        ]
    )
