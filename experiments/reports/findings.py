"""What a report on two choices says, from its tables. A finding is one short sentence."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from hetevidence_gym.describing import in_words
from hetevidence_gym.experiments.analyses.effects import APPARENT, BOUND, CONSTANT
from hetevidence_gym.experiments.people.fitting.bound import (
    COLLAPSE,
    EARLY,
    FOUND,
    NOT_IDENTIFIED,
    REVERSED,
    SMALLEST_EFFECT_LOG10,
)
from hetevidence_gym.experiments.reports.catalogue import CALLS
from hetevidence_gym.experiments.reports.measures import OPTIMAL_BOUND, ConditionTables, stacked
from hetevidence_gym.experiments.reports.wording import listed
from hetevidence_gym.formats import Record

_LARGE_EFFECT_LOG10 = 0.25  # an interval that reaches past this is no ground for a plain no
_MOVES = {
    EARLY: ("rise", "fall", "early in a trial"),
    COLLAPSE: ("fall", "rise", "late in a trial"),
}


@dataclass(frozen=True)
class Findings:
    """`runs` is a `run_table`. `who` is as "the networks", and `player` as "network"."""

    conditions: list[ConditionTables]
    runs: pd.DataFrame
    who: str
    player: str

    @cached_property
    def _calls(self) -> pd.DataFrame:
        timed = {each.name: each.task.deadline is not None for each in self.conditions}
        calls = stacked(self.conditions, CALLS)
        return calls.assign(timed=calls["condition"].map(timed))

    def _rows(self, effect: str, measure: str = BOUND) -> pd.DataFrame:
        return self._calls[(self._calls["change"] == effect) & (self._calls["measure"] == measure)]

    def _among(self, rows: pd.DataFrame, call: str) -> str:
        """As " in 2 of 10 networks", or nothing if the page is of one."""
        if len(self.runs) == 1:
            return ""
        count, noun = (
            (rows["call"] == call).sum(),
            "network" if self.player == "network" else "case",
        )
        if len(rows) == 1:
            return f" in the one {noun}" if count else f" in no {noun}"
        share = "all" if count == len(rows) else f"{count} of" if count else "none of the"
        return f" in {share} {len(rows)} {noun}s"

    def _change(self, effect: str, rows: pd.DataFrame) -> str:
        """What follows “the bound”."""
        move, _, when = _MOVES[effect]
        known = rows[rows["call"] != NOT_IDENTIFIED]
        if known.empty:
            return f"cannot be seen {when}"
        if (known["call"] == FOUND).any():
            return f"{move}s {when}{self._among(known, FOUND)}"
        if (most := known["high"].min()) > _LARGE_EFFECT_LOG10:
            return f"is not seen to {move} {when}, though a {move} of {most:.2f} is not ruled out"
        if len(self.runs) == 1:
            return f"does not {move} {when}"
        return f"{move}s {when}{self._among(known, FOUND)}"

    @cached_property
    def _regrets(self) -> pd.Series:
        return self.runs["greedy_regret"].fillna(self.runs["regret"])

    def opening(self, with_bound: bool) -> list[str]:
        """The answer, in three sentences."""
        stakes = self.runs["condition"].map(
            {each.name: each.task.stake for each in self.conditions}
        )
        lost, s = 100 * (self._regrets / stakes).median(), "" if self.who.endswith("s") else "s"
        amount = f"{lost:.2g}" if 0.005 <= lost < 10 else f"{lost:.0f}"
        first = (
            f"{self.who.capitalize()} take{s} samples of evidence until choosing between two "
            f"answers, and lose{s} {amount}% of a right answer's worth against the best strategy."
        )
        if not with_bound:
            return [first]
        appears = (self._rows(EARLY, APPARENT)["call"] == FOUND).any()
        second = (
            "Early commitment is settling for weaker evidence early in a trial, and the evidence "
            f"held at the decision {'does look' if appears else 'does not look'} that way."
        )
        rows = self._rows(EARLY)
        change = self._change(EARLY, rows)
        is_artefact = appears and not (rows["call"] == FOUND).any() and "seen" not in change
        third = (
            f"{'But the' if is_artefact else 'The'} bound, which is the evidence needed to stop, "
            f"{change}{', so that look comes from the measure' if is_artefact else ''}."
        )
        return [first, second, third]

    def of_scores(self) -> list[str]:
        regrets, greedy = self._regrets, self.runs["greedy_regret"].notna().all()
        opening = (
            f"Regret, the return lost a trial{' with the likeliest actions' * int(greedy)}, is"
        )
        found = [f"{opening} {regrets.iloc[0]:.4f}."]
        if len(regrets) > 1:
            found = [
                f"{opening} {regrets.median():.4f} at the median and {regrets.max():.4f} at worst."
            ]
        if (shares := self.runs["rate"] / self.runs["optimal_rate"]).notna().any():
            found.append(
                f"Where time counts, the reward a second is {shares.mean():.1%} of the best."
            )
        return found

    def of_the_bound(self) -> list[str]:
        found = []
        seen, expected = (self._rows(EARLY, m)["estimate"].mean() for m in (APPARENT, CONSTANT))
        if pd.notna(seen + expected):
            found.append(
                f"Evidence at the decision moves by {seen:+.2f} early in a trial, where a constant "
                f"bound alone predicts {expected:+.2f}."
            )
        found.append(f"The bound {self._change(EARLY, self._rows(EARLY))}.")
        late = self._rows(COLLAPSE)
        if late["timed"].nunique() > 1:
            for timed, where in ((True, "With a deadline"), (False, "Without one")):
                change = self._change(COLLAPSE, late[late["timed"] == timed])
                found.append(f"{where}, the bound {change}.")
        else:
            found.append(f"The bound {self._change(COLLAPSE, late)}.")
        for effect, (_, opposite, when) in _MOVES.items():
            if ((rows := self._rows(effect))["call"] == REVERSED).any():
                found.append(f"The bound {opposite}s {when}{self._among(rows, REVERSED)}.")
            if 0 < (unseen := (rows["call"] == NOT_IDENTIFIED).sum()) < len(rows):
                found.append(f"It cannot be seen {when} in {unseen} of the {len(rows)}.")
        return [*found, self._of_the_optimum()]

    def _of_the_optimum(self) -> str:
        rising = []
        for each in self.conditions:
            # On a lattice the bound zigzags between odd and even steps, which is no rise.
            level = each[OPTIMAL_BOUND]["bound_log10"].dropna().rolling(2, min_periods=1).max()
            if (level - level.cummin()).max() >= SMALLEST_EFFECT_LOG10:
                rising.append(f"“{each.name}”")
        if len(self.conditions) == 1:
            return f"The optimal bound {'rises' if rising else 'does not rise'} on this task."
        if not rising:
            return "The optimal bound does not rise in any of these conditions."
        return f"The optimal bound rises in {listed(rising)}."


def about_training(records: list[Record]) -> list[str]:
    """A difference between conditions is then not of their tasks alone."""
    runs = [each["run"] for each in records if "run" in each]
    settings = pd.DataFrame(run["settings"] | {"steps": run["steps"]} for run in runs)
    varied = [name for name, column in settings.items() if column.nunique(dropna=False) > 1]
    if not varied:
        return []
    return [f"The networks were not all trained alike: they differ in {in_words(varied)}."]
