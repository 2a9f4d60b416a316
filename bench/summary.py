"""What a run prints."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from torch.utils import benchmark

from .records import Record, by_case, fastest


def _compare_table(records: Sequence[Record]) -> str:
    measurements = [
        benchmark.Measurement(
            number_per_run=1,
            raw_times=[time * 1e-6 for time in (each.low, each.median, each.high)],
            task_spec=benchmark.TaskSpec(
                "", "", label=each.op, sub_label=each.case, description=each.algorithm
            ),
        )
        for each in records
        if not each.error
    ]
    return str(benchmark.Compare(measurements))


def _races(records: Sequence[Record]) -> Iterator[tuple[Record, dict[str, float]]]:
    """Our record of each case, with each peer's time over ours."""
    for of_case in by_case(records).values():
        if ours := fastest(of_case, "ours"):
            yield ours, {r.algorithm: r.median / ours.median for r in of_case if r.role == "peer"}


def _cases(records: Sequence[Record]) -> Iterator[str]:
    for ours, ratios in _races(records):
        parts = [f"{ours.variant} {ours.median:.1f} us".strip()]
        if ours.gflops:
            parts.append(f"{ours.gflops:.0f} GFLOP/s, {ours.gigabytes_per_second:.0f} GB/s")
        parts += [f"{ratio:.2f}x {peer}" for peer, ratio in ratios.items()]
        parts += [f"{name} {figure}" for name, figure in ours.extra.items()]
        yield f"{ours.op} {ours.case}: {', '.join(parts)}"


def _means(records: Sequence[Record]) -> Iterator[str]:
    groups: dict[str, list[dict[str, float]]] = {}
    for ours, ratios in _races(records):
        for group in dict.fromkeys((ours.group or "all", "all")):
            groups.setdefault(f"{ours.op} {ours.dtype} {group}", []).append(ratios)
    yield "Over each peer, geometric mean:"
    for label, cases in sorted(groups.items()):
        parts = []
        for peer in dict.fromkeys(peer for ratios in cases for peer in ratios):
            ran = [ratios[peer] for ratios in cases if peer in ratios]
            count = f", {len(ran)} cases" if len(ran) < len(cases) else ""
            parts.append(f"{geometric_mean(ran):.2f}x {peer} (least {min(ran):.2f}x{count})")
        yield f"  {label:<27}{len(cases):>4} cases: {', '.join(parts) or 'no peer ran'}"


def _findings(records: Sequence[Record]) -> Iterator[str]:
    ratios, regrets = [], []
    for of_case in by_case(records).values():
        ours, peer, forced = (fastest(of_case, role) for role in ("ours", "peer", "forced"))
        if ours and peer:
            ratios.append((peer.median / ours.median, ours, peer))
        if ours and forced:
            regrets.append(ours.median / forced.median)

    yield "Over the best peer of each case, geometric mean:"
    for op in dict.fromkeys(ours.op for _, ours, _ in ratios):
        of_op = [(ratio, ours.floor_share) for ratio, ours, _ in ratios if ours.op == op]
        ratio, share = (
            geometric_mean(max(x, 1e-4) for x in each) for each in zip(*of_op, strict=True)
        )
        floor = f", at {share:.0%} of the floor" * any(each for _, each in of_op)
        yield f"  {op:<14}{ratio:6.2f}x in {len(of_op)} cases{floor}"
    yield "The lowest:"
    for ratio, ours, peer in sorted(ratios, key=lambda each: each[0])[:10]:
        case = f"{ours.op} {ours.case} ({ours.variant}, {ours.median:.1f} us)"
        yield f"  {ratio:.2f}x {peer.algorithm}: {case}"
    if regrets:
        near = sum(regret <= 1.1 for regret in regrets)
        yield f"The choice is within 10% of the best forced kernel in {near} of {len(regrets)}."
    for each in records:
        if each.error and "cannot run this product" not in each.error:
            yield f"{each.algorithm} failed on {each.op} {each.case}: {each.error[:100]}"


def of(device: str, records: Sequence[Record]) -> str:
    lines = device, _compare_table(records), *_cases(records), *_means(records), *_findings(records)
    return "\n".join(lines)
