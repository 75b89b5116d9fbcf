"""The results as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean

from results import Result, Score
from tools import PEERS

MB = 1e6
LARGE_MODEL = 100 * MB
BEST = "best peer"

# Each is a total over the models, so that one model's figure is the total of a list of one.
Figure = Callable[[Sequence[Score]], str]


def shuffles(scores: Sequence[Score]) -> str:
    return f"{sum(s.shuffles for s in scores):,}"


def shuffles_second_size(scores: Sequence[Score]) -> str:
    return f"{sum(s.shuffles_second_size for s in scores):,}"


def moved(scores: Sequence[Score]) -> str:
    return f"{sum(s.bytes_moved for s in scores) / MB:,.2f}"


def latency(scores: Sequence[Score], combine: Callable[[list[float]], float] = geometric_mean) -> str:
    return f"{combine([s.latency or 1 for s in scores]):.3f}" if any(s.latency for s in scores) else "–"


def seconds(scores: Sequence[Score]) -> str:
    times = [s.run.seconds for s in scores if s.run]
    return f"{sum(times):,.2f}" if times else "–"


def peak(scores: Sequence[Score]) -> str:
    peaks = [s.run.peak_bytes for s in scores if s.run]
    return f"{max(peaks) / MB:,.0f}" if peaks else "–"


def optimal(scores: Sequence[Score]) -> str:
    proofs = [s.run.optimal for s in scores if s.run and s.run.optimal is not None]
    return f"{sum(proofs)} of {len(scores)}" if proofs else "–"


PER_MODEL: dict[str, Figure] = {
    "Shuffles": shuffles,
    "Shuffles at the second size": shuffles_second_size,
    "Moved (MB)": moved,
    "Latency over the original's (geometric mean)": latency,
    "Wall time (s)": seconds,
    "Peak memory (MB)": peak,
}
TOTALS: dict[str, Figure] = PER_MODEL | {
    "Latency over the original's (worst)": lambda scores: latency(scores, max),
    "Same outputs": lambda scores: f"{sum(not s.failure for s in scores)} of {len(scores)}",
    "No new opsets": lambda scores: f"{sum(not s.new_opsets for s in scores)} of {len(scores)}",
    "Proved optimal": optimal,
}


def least(scores: Sequence[Score]) -> Score:
    """Each figure from whichever tool does best on it."""
    return Score(
        min(s.shuffles for s in scores),
        min(s.shuffles_second_size for s in scores),
        min(s.bytes_moved for s in scores),
    )


def columns(results: Sequence[Result]) -> dict[str, list[Score]]:
    found = {"original": [r.original for r in results]}
    found |= {tool: [r.scores[tool] for r in results] for tool in results[0].scores}
    if peers := [found[tool] for tool in PEERS if tool in found]:
        found[BEST] = [least(row) for row in zip(*peers, strict=True)]
    return found


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join([f"## {title}\n", *(f"| {' | '.join(cells)} |" for cells in lines)])


def findings(results: Sequence[Result], found: dict[str, list[Score]]) -> Iterator[str]:
    if {"unshuffle", BEST} <= found.keys():
        rows = zip(results, found["unshuffle"], found[BEST], strict=True)
        worse = [r.name for r, ours, best in rows if ours.shuffles > best.shuffles]
        yield f"Models with more shuffles than the best peer leaves: {', '.join(worse) or 'none'}."
    if {"unshuffle", "onnxslim"} <= found.keys():
        rows = zip(results, found["unshuffle"], found["onnxslim"], strict=True)
        runs = [(r.file_bytes, ours.run, slim.run) for r, ours, slim in rows if ours.run and slim.run]
        if speeds := [slim.seconds / ours.seconds for _, ours, slim in runs]:
            yield f"Speed over onnxslim's: {geometric_mean(speeds):.2f}× (geometric mean of {len(speeds)})."
        if peaks := [ours.peak_bytes / slim.peak_bytes for size, ours, slim in runs if size > LARGE_MODEL]:
            yield f"Peak memory over onnxslim's above 100 MB: {max(peaks):.2f}× (worst of {len(peaks)})."
    for result in results:
        for tool, score in result.scores.items():
            if score.failure:
                yield f"{tool} failed on {result.name}, which counts as unchanged: {score.failure}"


def render(results: Sequence[Result]) -> str:
    found = columns(results)
    sections = []
    for title, figure in PER_MODEL.items():
        shown = {tool: scores for tool, scores in found.items() if figure(scores) != "–"}
        rows = [
            [result.name, *("failed" if s.failure else figure([s]) for s in scores)]
            for result, *scores in zip(results, *shown.values(), strict=True)
        ]
        if shown:
            sections.append(
                table(title, ["Model", *shown], [*rows, ["**All**", *map(figure, shown.values())]])
            )
    totals = [[title, *map(figure, found.values())] for title, figure in TOTALS.items()]
    sections.append(table("Totals", ["", *found], totals))
    sections.append("\n".join(f"- {line}" for line in findings(results, found)))
    return "\n\n".join(filter(None, sections))
