"""A plan in a few lines of text."""

from collections import Counter

from unshuffle.api import Result
from unshuffle.plan import Plan, Shuffle

_SHOWN = 10


def summary(result: Result, verified: bool) -> str:
    plan, solver = result.plan, result.plan.solver
    search = "optimal" if solver.status == "optimal" else "stopped at the time limit: best plan so far"
    if solver.status != "optimal":
        search += f" ({plan.objective} {solver.value:,}, bound {solver.bound:,})"
    rows = {
        "shuffles": f"{plan.before.shuffles} -> {plan.after.shuffles}",
        "moved": f"{amount(plan.before.bytes)} -> {amount(plan.after.bytes)}"
        + (" at nominal sizes" if plan.sizes else ""),
        "solver": search + (", with candidates capped" if solver.capped else ""),
    }
    counts = plan.before.shuffles_at_nominal, plan.after.shuffles_at_nominal
    if counts != (plan.before.shuffles, plan.after.shuffles):
        rows["shuffles"] += " ({} -> {} with a batch of 1)".format(*counts)
    if plan.pinned:
        (op_type, reason), _ = (
            kinds := Counter((each.op_type, each.reason) for each in plan.pinned)
        ).most_common(1)[0]
        rows["left alone"] = f"{op_type!r}: {reason}" + (
            f"; and {len(kinds) - 1} more in the plan" if len(kinds) > 1 else ""
        )
    if plan.before == plan.after:
        rows["unchanged"] = "nothing was gained, so the graph is as it came"
    else:
        rows["verified"] = str(result.verdict) if verified else "no"
    return "\n".join(f"{label:<11}{text}" for label, text in rows.items())


def regressions(plan: Plan, max_shuffles: int | None, baseline: Plan | None) -> str:
    """How and where the plan is worse than allowed; empty if it is not."""
    after, lines = plan.after, []
    if max_shuffles is not None and after.shuffles > max_shuffles:
        lines += [
            f"Worse: {after.shuffles} shuffles stay, over the limit of {max_shuffles}.",
            *_places(plan.shuffles),
        ]
    if baseline and (after.shuffles > baseline.after.shuffles or after.bytes > baseline.after.bytes):
        lines.append(
            f"Worse: {after.shuffles} shuffles move {amount(after.bytes)}, where the baseline's "
            f"{baseline.after.shuffles} moved {amount(baseline.after.bytes)}. New or larger:"
        )
        lines += _places(plan.added_since(baseline))
    return "\n".join(lines)


def _places(shuffles: list[Shuffle]) -> list[str]:
    largest = sorted(shuffles, key=lambda each: -each.bytes)[:_SHOWN]
    lines = [f"  {each.value!r}, {amount(each.bytes)}: {each.reason}" for each in largest]
    return lines + [f"  and {len(shuffles) - _SHOWN} smaller ones"] * (len(shuffles) > _SHOWN)


def amount(size: int) -> str:
    scale, unit = next(((s, u) for s, u in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if size >= s), (1, ""))
    return f"{size / scale:.1f} {unit}" if unit else f"{size} B"
