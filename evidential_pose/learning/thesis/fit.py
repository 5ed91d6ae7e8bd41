"""Train the thesis's network as published: plain Adam for a fixed number of steps."""

from collections.abc import Sequence

from evidential_pose.learning.crossfit.members import Problem, stacked, team_of
from evidential_pose.learning.crossfit.optimise import Advance, Schedule, optimise
from evidential_pose.learning.thesis.network import ThesisNetwork

THESIS_SHAPE = (128, 3, 0.0)
"""Width, depth and dropout."""


def fit_thesis(
    networks: Sequence[ThesisNetwork], problems: Sequence[Problem], effort: float, advance: Advance
) -> list[list[ThesisNetwork]]:
    """Return the trained members of each network, for problems of one shape."""
    settings = networks[0].settings
    teams = [team_of(*pair) for pair in zip(networks, problems, strict=True)]
    schedule = Schedule(
        round(settings.steps * effort), settings.batch, settings.learning_rate, 0, None
    )
    optimise(teams, ThesisNetwork.loss, *stacked(problems), schedule, advance)
    return teams
