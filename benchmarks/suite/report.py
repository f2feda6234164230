"""The table, the plot and the JSON."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from suite.machine import Machine
from suite.measuring import Result, Side, Size

_COLUMNS = "Row", "Sizes", "wrender", "Growth", "Fastest peer", "Its time", "Ratio", "MB", "Peer's MB", "Floor", "Notes"
_LEGEND = """\
Cells give the small size, then the large, which is ten times that. Growth is the ratio of our two times. A ratio above
one means that wrender is faster. For Monte Carlo rows it compares time × variance at the same sample count, which is
the time to equal error. MB is the most memory that a call added, or for a command its whole process. The floor, for the
large size, is the longer of a copy of as many bytes as the inputs and outputs hold, and the arithmetic at the rate of a
matrix product. Ops that have a gradient are timed forward and backward."""


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def _megabytes(side: Side) -> str:
    return f"{side.peak_bytes / 1e6:.0f}"


def _ratio(size: Size) -> str:
    ours, peer = size.ours.score, size.peers[0].score
    bound = "" if ours is None or peer is None else "> " if ours > peer else "< "
    return f"{bound}{size.ratio:.{0 if size.ratio >= 10 else 1 if size.ratio >= 1 else 2}f}×"


def _note(size: Size) -> str:
    ours, peer = size.ours, size.peers[0] if size.peers else None
    if ours.score is not None:
        return f"{ours.score:.1f} dB" + (f" against {peer.score:.1f}" if peer else "")
    return f"variance 1 : {peer.variance / ours.variance:.1f}" if peer and ours.variance else ""


def line(result: Result) -> str:
    sizes, last = result.sizes, result.sizes[-1] if result.sizes else None

    def each(cell: Callable[[Size], str], of_peer: bool = False, once: bool = False) -> str:
        cells = [cell(size) if size.peers or not of_peer else "" for size in sizes]
        return "" if not any(cells) else cells[0] if once and len(set(cells)) == 1 else "; ".join(cells)

    cells = [
        f"`{result.name}`",
        each(lambda size: size.size),
        each(lambda size: _time(size.ours.seconds)),
        f"{last.ours.seconds / sizes[0].ours.seconds:.1f}×" if len(sizes) > 1 else "",
        each(lambda size: size.peers[0].name, of_peer=True, once=True),
        each(lambda size: _time(size.peers[0].seconds), of_peer=True),
        each(_ratio, of_peer=True),
        each(lambda size: _megabytes(size.ours)),
        each(lambda size: _megabytes(size.peers[0]), of_peer=True),
        _time(last.floor_seconds) if last and last.floor_seconds else "",
        " ".join([each(_note), *(f"**Failed**, {failure}" for failure in dict.fromkeys(result.failures))]).strip(),
    ]
    return f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |"


def write(out: Path, host: Machine, results: list[Result], seconds: float) -> None:
    out.mkdir(parents=True, exist_ok=True)
    heading = (
        f"{host.name}: {host.bandwidth / 1e9:.0f} GB/s and {host.flops / 1e9:.0f} GFLOP/s. "
        f"The run took {seconds:.0f} s, and began at a load of {host.load:.1f}."
    )
    table = [f"| {' | '.join(_COLUMNS)} |", "|---" * len(_COLUMNS) + "|", *map(line, results)]
    (out / "bench.md").write_text("\n".join([heading, "", *table, "", _LEGEND, ""]))
    content = {"machine": host._asdict(), "seconds": seconds, "rows": [asdict(result) for result in results]}
    (out / "bench.json").write_text(json.dumps(content, indent=1) + "\n")


def plot(path: Path, results: list[Result]) -> None:
    figure = Figure(figsize=(12, 1.5 + 0.22 * len(results)), layout="constrained")
    times, ratios, growth = figure.subplots(1, 3, sharey=True, width_ratios=(3, 3, 2))
    for y, result in enumerate(results):
        for size, fill in zip(result.sizes, ("none", "full")[-len(result.sizes) :], strict=False):
            times.plot(size.ours.seconds, y, "o", color="C0", fillstyle=fill)
            if size.floor_seconds and fill == "full":
                times.plot(size.floor_seconds, y, "|", color="black")
            if size.ratio:
                color = "C2" if size.ratio >= 2 else "C1" if size.ratio >= 1 else "C3"
                ratios.plot(size.ratio, y, "o" if size.ours.score is None else ">", color=color, fillstyle=fill)
        if len(result.sizes) == 2:
            growth.barh(y, result.sizes[1].ours.seconds / result.sizes[0].ours.seconds, color="C0")
    names = [result.name + " (failed)" * bool(result.failures) for result in results]
    times.set(xscale="log", yticks=range(len(results)), yticklabels=names, ylim=(len(results) - 0.5, -0.5))
    times.set_title("Seconds: ○ small, ● large, | floor")
    ratios.set(xscale="log", title="Times as fast as the fastest peer")
    growth.set_title("Growth at ten times the size")
    for axes, at, style in (ratios, 1, "-"), (ratios, 2, ":"), (growth, 11, ":"):
        axes.axvline(at, color="gray", linestyle=style)
    for axes in times, ratios:
        axes.grid(axis="y", alpha=0.3)
    figure.savefig(path, dpi=110)
