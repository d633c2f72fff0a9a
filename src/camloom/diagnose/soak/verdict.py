"""From a soak's samples to what passed and what failed. A trend must last, so that one busy period fails nothing."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from camloom.diagnose.report import Finding, Report
from camloom.diagnose.soak.holdings import Holdings
from camloom.pipeline.health.drift import Drift, drifts, title
from camloom.pipeline.health.history import Sample, median

MIB = 1 << 20
# What may be gained between the first tenth and the last.
LIMITS = {"host_bytes": 20 * MIB, "gpu_bytes": 64 * MIB, "threads": 16, "descriptors": 32}
NAMES = {"host_bytes": "host memory", "gpu_bytes": "GPU memory", "threads": "threads", "descriptors": "descriptors"}
_HELD_BYTES = 4 << 10  # in each of the stretches between checkpoints
_DAY_S = 86_400


def parts(samples: Sequence[Sample], count: int) -> list[Sequence[Sample]]:
    ends = [round(index * len(samples) / count) for index in range(count + 1)]
    return [samples[min(start, len(samples) - 1) : max(end, start + 1)] for start, end in pairwise(ends)]


def trend(samples: Sequence[Sample], key: str, count: int) -> list[float]:
    """The median of each part. Empty if some part lacks the key."""
    values = [median(part, key) for part in parts(samples, count)]
    return [] if None in values else [value or 0 for value in values]


def judge_resources(report: Report, samples: Sequence[Sample], holdings: Sequence[Holdings]) -> None:
    span_s = samples[-1]["uptime_s"] - samples[0]["uptime_s"]
    leaks = [leak for each in holdings for leak in _leaks(each, span_s)]
    report.findings += leaks
    for key, limit in LIMITS.items():
        if not (tenths := trend(samples, key, 10)):
            continue
        unit, suffix = (MIB, " MiB") if key.endswith("bytes") else (1, "")
        growth = tenths[-1] - tenths[0]
        text = f"{growth / unit:+,.1f}{suffix} from the first tenth to the last, at {tenths[-1] / unit:,.0f}{suffix}"
        if growth <= limit:
            report.passed.append(f"{NAMES[key]}: {text}")
        elif min(tenths[-2:]) - max(tenths[4:6]) < growth / 8:
            report.notes.append(f"{NAMES[key]}: {text}, but it stopped rising; soak for longer to be sure")
        else:
            during = [title(each.stage) for each in holdings if key == "host_bytes" and each.grown_bytes > growth / 2]
            cause = f"most of it during calls of {during[0]}" if during else "and still rising"
            pace = f"{growth / unit * _DAY_S / (0.9 * span_s):,.0f}{suffix} a day"
            report.findings.append(Finding("growth", NAMES[key], f"{text}, {cause}; that is {pace}"))
    if any(len(each.checkpoints) < 3 for each in holdings):
        report.notes.append("it ended too early to see whether your functions leak")
    elif holdings and not leaks:
        report.passed.append("your functions keep nothing that grows")


def _leaks(holdings: Holdings, span_s: float) -> Iterator[Finding]:
    if len(times := list(holdings.checkpoints)) < 3:
        return
    goals = [times[0] + third * (times[-1] - times[0]) / 3 for third in range(4)]
    nearest = sorted({min((abs(time - goal), time) for time in times)[1] for goal in goals})
    thirds = [holdings.checkpoints[time] for time in nearest]
    for name, last in thirds[-1].items():
        sizes = [checkpoint[name].bytes if name in checkpoint else 0 for checkpoint in thirds]
        if all(after - before > _HELD_BYTES + before / 100 for before, after in pairwise(sizes)):
            items = f", now {last.length:,} items" if last.length is not None else ""
            daily = (sizes[-1] - sizes[0]) / MIB * _DAY_S / span_s
            text = f'it leaks: "{name}" keeps growing{items}, by about {daily:,.0f} MiB a day; give it a bound'
            yield Finding("leak", title(holdings.stage), text)


def _slower(samples: Sequence[Sample]) -> list[Drift]:
    """Waits for a core come in bursts, so they do not excuse a stage that is slower in every fifth."""
    fifths = parts(samples, 5)
    lasting = {x.stage for x in drifts(fifths[0], fifths[3])} & {x.stage for x in drifts(fifths[0], fifths[4])}
    return [
        drift
        for drift in drifts(fifths[0], fifths[4], allow_waits=False)
        if drift.stage in lasting or _keeps_rising(trend(samples, f"{drift.stage}.frame_q1_s", 5))
    ]


def _keeps_rising(values: Sequence[float]) -> bool:
    return bool(values) and all(after > 1.1 * before for before, after in pairwise(values))


def judge_speed(report: Report, samples: Sequence[Sample]) -> None:
    slower = _slower(samples)
    report.findings += [Finding("drift", title(x.stage), f"it is {str(x).partition(' is ')[2]}") for x in slower]
    report.passed += [] if slower else ["no stage is slower than it was"]

    rates = [sum(x["processed_per_s"] for x in part) / len(part) for part in parts(samples, 10)]
    change = f"{rates[-1] / rates[0] - 1:+.1%}" if rates[0] else "from none"
    report.notes.append(
        f"speed: {rates[0]:,.0f} frames/s in the first tenth, and {rates[-1]:,.0f} in the last ({change})"
    )
    if not (delays := trend(samples, "latency.p50_s", 5)):
        return
    text = f"the median went from {1000 * delays[0]:.3g} ms in the first fifth to {1000 * delays[-1]:.3g} in the last"
    busier = max(values[-1] / values[0] for key in ("contention", "pace") if (values := trend(samples, key, 5)))
    rising = _keeps_rising(delays) and delays[-1] > 2 * delays[0] + 0.02
    if rising and busier < 1.25:
        report.findings.append(Finding("latency", "latency", f"it keeps rising: {text}"))
    elif rising:
        report.notes.append(f"latency: {text}, but the machine became {busier:.1f} times busier, so that is not judged")
    else:
        report.passed.append(f"latency: {text}")
