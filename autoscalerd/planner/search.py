"""Buys the last few whole nodes, by a depth-first search of a bounded number of steps."""

from collections.abc import Sequence
from dataclasses import dataclass

from autoscalerd.planner.market import Allowance
from autoscalerd.planner.offers import Cut, Offer, Values
from autoscalerd.planner.room import Counts, Item, repeats, subtract

_EFFORT = 6_000  # items tried on a node, once there is an answer
_SMALL = 4  # with so few kinds of item, each gets a turn to go first
_BRANCHING_DEPTH = 60


@dataclass(frozen=True, slots=True)
class _Move:
    offer: Offer
    patterns: tuple[Counts, ...]  # one for each host
    taken: Counts
    value: float

    @property
    def cost(self) -> float:
        return self.offer.cost * len(self.patterns)


@dataclass(frozen=True, slots=True)
class _State:
    left: Counts
    allowance: Allowance
    cost: float
    cuts: tuple[Cut, ...]
    moves: Sequence[_Move]  # those of the state before, some of which still hold


def search(
    left: Counts, offers: Sequence[Offer], allowance: Allowance, values: Values, floors: Values
) -> tuple[Cut, ...]:
    """Serve the most value, then pay the least. No bundle can cost less than its `floors`."""
    searcher = _Searcher(offers, values)
    best: tuple[float, float] | None = None
    best_cuts: tuple[Cut, ...] = ()
    reached: dict[tuple[tuple[Item, int], ...], float] = {}
    stack = [_State(left, allowance, 0.0, (), ())]
    while stack and (best is None or searcher.effort < _EFFORT):
        state = stack.pop()
        if best and not best[0]:
            least = state.cost + sum(floors[item] * count for item, count in state.left.items())
            key = tuple(state.left.items())
            if least >= best[1] or reached.get(key, best[1]) <= state.cost:
                continue
            reached[key] = state.cost
        if moves := searcher.moves(state):
            stack += (_after(state, move, moves) for move in _worth_trying(state, moves))
            continue
        score = (sum(values[item] * count for item, count in state.left.items()), state.cost)
        if best is None:
            searcher.effort = 0
        if best is None or score < best:
            best, best_cuts = score, state.cuts
    return best_cuts


def _worth_trying(state: _State, moves: list[_Move]) -> list[_Move]:
    """The most promising comes last. Far from the end, only that one is followed."""
    moves = sorted(moves, key=lambda move: move.value / move.cost)
    return moves if len(state.cuts) < _BRANCHING_DEPTH else moves[-3:]


def _after(state: _State, move: _Move, moves: Sequence[_Move]) -> _State:
    node_type = move.offer.to_buy
    assert node_type
    # A long run of equal nodes is one step, but for its last few.
    possible = min(
        repeats(move.taken, state.left), state.allowance.most(node_type) // node_type.hosts
    )
    times = possible - 3 if possible > 6 else 1
    left = state.left.copy()
    subtract(left, move.taken, times)
    cuts = (*state.cuts, *(Cut(move.offer, pattern, times) for pattern in move.patterns))
    allowance = state.allowance.after(node_type, times * node_type.hosts)
    return _State(left, allowance, state.cost + move.cost * times, cuts, moves)


class _Searcher:
    def __init__(self, offers: Sequence[Offer], values: Values) -> None:
        self.effort = 0
        self._offers = offers
        self._values = values

    def moves(self, state: _State) -> list[_Move]:
        moves: list[_Move] = []
        if not state.left:
            return moves
        for offer in self._offers:
            if offer.to_buy and state.allowance.most(offer.to_buy):
                earlier = [move for move in state.moves if move.offer is offer]
                still_hold = earlier and all(repeats(move.taken, state.left) for move in earlier)
                moves += earlier if still_hold else self._fillings(offer, state.left)
        self.effort += len(moves)
        return moves

    def _fillings(self, offer: Offer, left: Counts) -> list[_Move]:
        items = [item for item in offer.items if item in left]
        turns = len(items) if len(left) <= _SMALL else min(1, len(items))
        moves: list[_Move] = []
        for first in range(turns):
            move = self._filling(offer, [items[first], *items[:first], *items[first + 1 :]], left)
            if all(move.taken != other.taken for other in moves):
                moves.append(move)
        self.effort += turns * len(items) * offer.hosts
        return moves

    def _filling(self, offer: Offer, order: list[Item], left: Counts) -> _Move:
        taken = offer.room.copy().fill(order, left)
        patterns = [taken]
        if offer.hosts > 1:
            rest = left.copy()
            subtract(rest, taken)
            for _ in range(offer.hosts - 1):
                patterns.append(offer.room.copy().fill(order, rest))
                subtract(rest, patterns[-1])
            taken = {item: n for item, had in left.items() if (n := had - rest.get(item, 0))}
        value = sum(self._values[item] * count for item, count in taken.items())
        return _Move(offer, tuple(patterns), taken, value)
