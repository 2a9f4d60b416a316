"""What the suite prints."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from torch.utils import benchmark

from .records import Record, by_case, fastest


def compare_table(records: Sequence[Record]) -> str:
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


def findings(records: Sequence[Record]) -> Iterator[str]:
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
        yield f"  {op:<9}{ratio:6.2f}x in {len(of_op)} cases, at {share:.0%} of the floor"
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
