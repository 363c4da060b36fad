"""Finding the best of the candidates on a sample."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardpress.engine.auto.candidates import Candidate
from shardpress.engine.auto.trials import Trials
from shardpress.engine.recipe import Recipe

# Of each eight pieces, those that a heat takes; and how far behind the leader a candidate may then be, and go on.
HEATS = (((1, 5), 1.25), ((3, 7), 1.08), ((0, 2, 4, 6), 1.0))
ONE_HEAT = (((0, 1, 2, 3, 4, 5, 6, 7), 1.0),)
PIECES_PER_TURN = 8
MIN_PIECES_FOR_HEATS = 12
PIECE_LEAD = 0.9  # a candidate that does this well on one piece may yet win, if the data is mixed


class Winner(NamedTuple):
    score: float
    nbytes: int
    recipe: Recipe
    least_nbytes: int
    """The sample's size under the densest candidate, however slow that is."""


def race(trials: Trials, candidates: Sequence[Candidate], *, in_heats: bool) -> Winner:
    """Return the candidate whose size times its handicap is least.

    Heats drop the hopeless early. That pays on the CPU; a GPU encodes all the pieces as soon as a few.
    """
    recipes = [candidate.recipe for candidate in candidates]
    handicaps = np.array([[candidate.handicap] for candidate in candidates])
    sizes = np.empty((len(candidates), 0), np.int64)
    for turns, margin in HEATS if in_heats and trials.pieces >= MIN_PIECES_FOR_HEATS else ONE_HEAT:
        pieces = [piece for piece in range(trials.pieces) if piece % PIECES_PER_TURN in turns]
        sizes = np.hstack([sizes, trials.sizes(recipes, pieces)])
        scores = sizes * handicaps
        totals = scores.sum(1)
        leader = int(totals.argmin())
        winner = Winner(float(totals[leader]), int(sizes[leader].sum()), recipes[leader], int(sizes.sum(1).min()))
        goes_on = totals <= margin * totals[leader]
        goes_on[sizes.sum(1).argmin()] = True
        goes_on[scores.argmin(0)[scores.min(0) < PIECE_LEAD * scores[leader]]] = True
        recipes = [recipe for recipe, is_kept in zip(recipes, goes_on, strict=True) if is_kept]
        sizes, handicaps = sizes[goes_on], handicaps[goes_on]
    return winner
