"""What a study found, in sentences."""

from collections import Counter
from collections.abc import Sequence

from pipeline.record import Record
from pipeline.report.contests import Contest, Entrant, best_points, by_data, contests, labelled
from pipeline.report.wording import MOST_NAMED, counted, listed
from pipeline.statistics import Difference, solves_more_often

_MOST_SIZED = 3  # gaps that a sentence gives one by one


def findings(record: Record) -> list[tuple[str, str]]:
    """Each data set's title and finding, as plain text. A task's lengths share one finding."""
    found = []
    for group in by_data(contests(record)):
        if lengths := longest_solved(group):
            found.append((group[0].label, lengths))
        else:
            found += [(contest.title, finding(contest)) for contest in group]
    return found


def finding(contest: Contest, entrants: Sequence[Entrant] | None = None) -> str:
    """In a sweep, each arm takes part at its best point. One arm alone is set against itself."""
    if entrants is None:
        arms = best_points(contest.entrants)
        entrants = arms if len(arms) > 1 else contest.entrants
    tested = [entrant for entrant in entrants if entrant.scores]
    if contest.task and any(entrant.seeds_tried for entrant in entrants):
        return " ".join([_solved(contest, entrants), *_left_out(entrants, task=True)])
    if tested:
        return " ".join([_tested(contest, tested), *_left_out(entrants)])
    if leader := next((entrant for entrant in entrants if entrant.basis), None):
        rest = [entrant for entrant in entrants if not entrant.basis]
        return " ".join([_searched(leader, len(entrants) == 1), *_left_out(rest)])
    if any(entrant.standing.winner for entrant in entrants):
        return " ".join(["No arm has a result.", *_left_out(entrants)])
    return _nothing(entrants)


def findings_by_point(contest: Contest) -> list[tuple[str, str]]:
    """In a sweep, the arms against each other at each value that two or more of them have."""
    points: dict[str, list[Entrant]] = {}
    for entrant in contest.entrants:
        points.setdefault(labelled("", entrant.standing.search.at).strip(), []).append(entrant)
    shared = {point: group for point, group in points.items() if point and len(group) > 1}
    order = [labelled("", s.at).strip() for s in contest.entrants[0].record.searches.values()]
    return [
        (point, finding(contest, shared[point]).replace(f" {point}", ""))
        for point in sorted(shared, key=order.index)
        if len(points) > 1
    ]


def longest_solved(group: list[Contest]) -> str:
    """For the contests of one generated task, at several lengths."""
    lengths = {contest: contest.data.source.get("length", 0) for contest in group}
    if not group[0].task or len(set(lengths.values())) < 2:
        return ""
    longest: dict[str, int] = {}
    for contest, length in lengths.items():
        for entrant in (entrant for entrant in contest.entrants if entrant.seeds_tried):
            most = 2 * (entrant.standing.solved or 0) > entrant.seeds_tried
            longest[entrant.arm] = max(longest.get(entrant.arm, 0), length * most)
    if not longest:
        return ""
    clauses = [
        f"{length or 'none'} for {listed(arm for arm in longest if longest[arm] == length)}"
        for length in sorted(set(longest.values()), reverse=True)
    ]
    tried = f"of those from {min(lengths.values())} to {max(lengths.values())}"
    return f"The longest length that most seeds solve, {tried}: {'; '.join(clauses)}."


def _tested(contest: Contest, tested: list[Entrant]) -> str:
    leader, *rivals = tested
    if not rivals:
        return _alone(contest, leader)
    gaps = {rival.name: contest.gap(rival, leader) for rival in rivals}
    known = {name: gap for name, gap in gaps.items() if gap}
    beaten = sorted(((n, g) for n, g in known.items() if g.low > 0), key=lambda item: item[1].mean)
    ahead = [(n, Difference(-g.mean, -g.high, -g.low)) for n, g in known.items() if g.high < 0]
    clauses = []
    if ahead:
        clauses.append(f"{leader.name} leads on validation, but on test is worse than {_by(ahead)}")
    if beaten:
        clauses.append(f"{'it' if ahead else leader.name} is better than {_by(beaten)}")
    if not clauses:
        clauses.append(f"{leader.name} leads on validation")
    if unclear := [name for name, gap in known.items() if not gap.clear]:
        clauses.append(f"no clear difference from {listed(unclear, 'or')}")
    if unknown := [name for name in gaps if name not in known]:
        assert leader.scores
        scarce = "one test piece" if leader.scores.pieces == 1 else "one seed"
        others = listed(unknown, "or")
        clauses.append(f"with {scarce}, this study cannot tell whether it is better than {others}")
    return "; ".join(clauses) + "."


def _by(gaps: list[tuple[str, Difference]]) -> str:
    sized = gaps if len(gaps) <= _MOST_SIZED else gaps[: _MOST_SIZED - 1]
    parts: list[str] = []
    for name, gap in sized:
        digits = next((n for n in range(2, 5) if gap.low >= 10**-n), 5)  # never "0.00 to"
        interval = f"{gap.low:.{digits}f} to {gap.high:.{digits}f}"
        unit = " (" if parts else " nats (95%: "
        parts.append(f"{name} by {gap.mean:.{digits}f}{unit}{interval})")
    if rest := gaps[len(sized) :]:
        return f"{', '.join(parts)}, and {listed(name for name, _ in rest)} by more"
    return listed(parts)


def _alone(contest: Contest, entrant: Entrant) -> str:
    test = entrant.standing.test_nll
    assert test
    sentence = f"{entrant.name} reaches a test NLL of {test.mean:.2f} nats"
    if test.low is not None:
        sentence += f" (95%: {test.low:.2f} to {test.high:.2f})"
    if contest.data.baselines:
        name, nll = min(contest.data.baselines.items(), key=lambda item: item[1])
        sentence += f", against {nll:.2f} for the {name} baseline"
    if test.low is None:
        scarce = "one seed" if entrant.standing.seeds == 1 else "one test piece"
        sentence += f"; with {scarce}, this study cannot tell how far that would vary"
    return sentence + "."


def _searched(leader: Entrant, alone: bool) -> str:
    standing = leader.standing
    result = f"a validation NLL of {standing.valid_nll:.2f}"
    if standing.updates_to_solve is not None:
        result = f"a solution after {standing.updates_to_solve:,.0f} updates"
    verb, doubt = ("has", "holds on new seeds") if alone else ("leads, with", "is really the best")
    return (
        f"{leader.name} {verb} {result}. Nothing is confirmed on fresh seeds and the test split, "
        f"so this study cannot tell whether that {doubt}."
    )


def _solved(contest: Contest, entrants: Sequence[Entrant]) -> str:
    def tally(entrant: Entrant) -> tuple[int, int]:
        return entrant.standing.solved or 0, entrant.seeds_tried

    tried = [entrant for entrant in entrants if entrant.seeds_tried]
    solvers = [entrant for entrant in tried if entrant.standing.solved]
    if not solvers:
        return f"No seed of {listed((entrant.name for entrant in tried), 'or')} solved the task."
    leader, *others = solvers
    sentence = "{} solved the task on {} of {} seeds".format(leader.name, *tally(leader))
    sentence += f", in a median of {leader.standing.updates_to_solve:,.0f} updates"
    for other in others[:MOST_NAMED]:
        sentence += "; {} on {} of {}".format(other.name, *tally(other))
        sentence += f", in {other.standing.updates_to_solve:,.0f}"
    if unnamed := others[MOST_NAMED:]:
        sentence += f"; {listed(entrant.name for entrant in unnamed)} on at least one"
    if failed := [entrant.name for entrant in tried if entrant not in solvers]:
        sentence += f"; {listed(failed)} on none"
    rivals, arms = [entrant for entrant in tried if entrant is not leader], len(contest.entrants)
    if beaten := [e.name for e in rivals if solves_more_often(tally(leader), tally(e), arms)]:
        return f"{sentence}. {leader.name} succeeds clearly more often than {listed(beaten)}."
    if any(e.standing.rank[0] > leader.standing.rank[0] for e in rivals):
        return f"{sentence}. With so few seeds, this study cannot tell these rates apart."
    return sentence + "."


def _left_out(entrants: Sequence[Entrant], task: bool = False) -> list[str]:
    """What the headline leaves unsaid about the arms that it passes over, wholly or in part."""
    groups: dict[str, list[str]] = {}
    for entrant in entrants:
        standing, counts = entrant.standing, Counter(t.status for t in entrant.searched)
        if standing.diverged:
            remark = f"{standing.diverged} of {counted(entrant.seeds_tried, 'seed')} diverged"
            remark += ", and the mean is of the rest" * (standing.seeds > 0 and not task)
        elif standing.seeds:
            continue
        elif standing.winner:
            remark = "Every confirm trial failed" if standing.failed else "Not confirmed"
        elif len(entrant.searched) < standing.search.budget:
            remark = "No complete trial yet"
        elif counts.keys() == {"diverged"}:
            remark = "Every trial diverged"
        else:
            remark = "No trial completed"
        groups.setdefault(remark, []).append(entrant.name)
    return [f"For {listed(names)}: {remark.lower()}." for remark, names in groups.items()]


def _nothing(entrants: Sequence[Entrant]) -> str:
    counts = Counter(trial.status for entrant in entrants for trial in entrant.searched)
    total = counts.total()
    if total < sum(entrant.standing.search.budget for entrant in entrants):
        start = "No trial is complete yet"
    elif len(counts) == 1:
        return f"Every trial {next(iter(counts))} ({total:,} in all), so no arm has a result."
    else:
        start = "No trial completed, so no arm has a result"
    outcomes = [f"{count:,} {status}" for status, count in counts.items()]
    return f"{start}: {listed(outcomes)}." if outcomes else f"{start}."
