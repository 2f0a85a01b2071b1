"""The results of the race, as a Markdown table and a chart."""

import math
import statistics
from dataclasses import dataclass, field

MARKERS = ("<!-- race: begin -->", "<!-- race: end -->")
DASH = "-"


@dataclass
class Heat:
    """One job at one size. Both tables are by engine, and lack a peer that could not run it."""

    seconds: dict
    megabytes: dict

    @property
    def peers(self):
        return [engine for engine in self.seconds if engine != "symdl"]

    @property
    def fastest_peer(self):
        return min(self.peers, key=self.seconds.get, default=None)

    @property
    def ratio(self):
        return self.seconds.get(self.fastest_peer, math.nan) / self.seconds["symdl"]


@dataclass
class Result:
    """One job. All but the ratios are of the first size that was raced."""

    job: str
    heats: dict = field(default_factory=dict)  # by size
    starts: dict = field(default_factory=dict)  # by cold or warm, then by engine
    share_of_limit: float = math.nan
    limit: str = ""
    excuse: str = ""  # why symdl did not run it

    def ratio(self, size):
        return self.heats[size].ratio if size in self.heats else math.nan


def line(*cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def row(*cells):
    print(line(*cells), flush=True)


def heading(*titles):
    return line(*titles) + "\n" + line(*["---"] * len(titles))


def _figure(number, form):
    return DASH if math.isnan(number) else form.format(number)


def microseconds(seconds):
    return _figure(float(f"{seconds * 1e6:.3g}"), "{:,.10g}")


def times(ratio):
    return _figure(ratio, "{:.2f}x" if ratio < 2 else "{:.1f}x")


def _cells(result, sizes):
    if result.excuse:
        return [result.job, result.excuse, *[DASH] * (6 + len(sizes))]
    heat = result.heats[sizes[0]]
    leanest = min(map(heat.megabytes.get, heat.peers), default=math.nan)
    starts = (result.starts.get(state, {}).values() for state in ("cold", "warm"))
    return [
        result.job,
        microseconds(heat.seconds["symdl"]),
        heat.fastest_peer or DASH,
        microseconds(heat.seconds.get(heat.fastest_peer, math.nan)),
        *(times(result.ratio(size)) for size in sizes),
        _figure(result.share_of_limit, "{:.0%} of " + result.limit),
        f"{heat.megabytes['symdl']:.0f} / {_figure(leanest, '{:.0f}')}",
        *(" / ".join(f"{seconds:.2f}" for seconds in pair) or DASH for pair in starts),
    ]


def _geometric_means(title, results, sizes):
    ratios = {size: [result.ratio(size) for result in results if result.ratio(size) > 0] for size in sizes}
    means = [f"{times(statistics.geometric_mean(x))} at the {size} sizes" for size, x in ratios.items() if x]
    return [f"Geometric mean of the {title} jobs' ratios: {', '.join(means)}."] if means else []


def table(groups, sizes, machine):
    """`groups` has lists of results, by title."""
    titles = ["job", "symdl, us", "fastest peer", "its time, us", *(f"ratio, {size}" for size in sizes)]
    titles += ["share of the limit", "peak MB: symdl / leanest peer"]
    titles += [f"{state} start, s: symdl / JAX" for state in ("cold", "warm")]
    rows = [line(*_cells(result, sizes)) for results in groups.values() for result in results]
    notes = [note for title, results in groups.items() for note in _geometric_means(title, results, sizes)]
    peak = f"{machine.float32_flops / 1e9:.0f} GFLOP/s in float32"
    notes.append(f"The measured peak is {peak}, on {len(machine.cores)} cores with {machine.isa.name}.")
    return "\n".join([heading(*titles), *rows, "", *notes])


def around_table(page):
    """The text of a page up to its table, and from there on."""
    before, opening, rest = page.partition(MARKERS[0])
    _, closing, after = rest.partition(MARKERS[1])
    if not closing:
        raise ValueError(f"the page needs the lines {' and '.join(MARKERS)}")
    return f"{before}{opening}\n\n", f"\n\n{closing}{after}"


def draw_chart(results, sizes, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.3 * len(results)), layout="constrained")
    ratios, shares = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    height = 0.8 / len(sizes)
    for n, (size, colour) in enumerate(zip(sizes, ("#1f5fa8", "#e0a030"))):
        places = [place - 0.4 + (n + 0.5) * height for place in range(len(results))]
        found = [result.ratio(size) for result in results]
        bars = ratios.barh(places, [ratio - 1 for ratio in found], height, left=1, color=colour, label=f"{size} size")
        ratios.bar_label(bars, list(map(times, found)), padding=2, fontsize=7)
    ratios.axvline(1, color="black", linewidth=0.8)
    ratios.set_xscale("log", base=2)
    ratios.use_sticky_edges = False
    ratios.margins(0.08, 0.01)
    ratios.xaxis.set_major_formatter("{x:g}x")
    ratios.set_yticks(range(len(results)), [result.job for result in results])
    ratios.invert_yaxis()
    ratios.set_xlabel("The fastest peer's time over symdl's. Left of 1x, symdl loses")
    ratios.legend(loc="lower right", frameon=False)
    shares.barh(range(len(results)), [100 * result.share_of_limit for result in results], 0.6, color="#1f5fa8")
    shares.set(xlim=(0, 100), xlabel="% of the machine's limit")
    for axes in (ratios, shares):
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "symdl"}):  # small, and the same for the same figures
        figure.savefig(path, metadata={"Date": None})
