"""What the terminal shows."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from rsdehaze.cli.process import native_messages_hidden
from rsdehaze.stopping import cleaned_up, unbroken


@contextmanager
def working(label: str, quiet: bool, verbose: bool = False) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a `progress(done, total)` that draws a bar, if anyone is watching."""
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(native_messages_hidden())
        if quiet or not sys.stderr.isatty():
            yield None
            return
        from rich.console import Console
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True)
        task = bar.add_task(label, total=None)
        with unbroken():
            stack.enter_context(cleaned_up(bar.stop))
            bar.start()

        def advance(done: int, total: int) -> None:
            with unbroken():  # stopping the bar needs the lock that this holds
                bar.update(task, completed=done, total=total)

        yield advance


def table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [
        ["-" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def scene_text(scene: Mapping[str, Any]) -> str:
    size = f", {scene['pixel_size_m']:.3g} m pixels" if scene["pixel_size_m"] else ""
    columns = ("name", "role", "wavelength_um", "scale", "offset", "found_from")
    bands = [[index, *(band[key] for key in columns)] for index, band in enumerate(scene["bands"], 1)]
    return "\n".join(
        [
            f"Size:    {scene['width']} x {scene['height']}, {scene['dtype']}, nodata {scene['nodata']}",
            f"CRS:     {scene['crs'] or 'none'}{size}",
            f"Level:   {scene['level']}{'' if scene['level_certain'] else ' (estimated)'}, from {scene['level_from']}",
            f"Scaling: from {scene['scaling_from']}",
            table([["#", *(column.replace("_", " ") for column in columns)], *bands]),
        ]
    )
