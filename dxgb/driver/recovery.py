"""When to try again, and when to start over on more workers. Pure."""

from dataclasses import dataclass


@dataclass
class RestartBudget:
    """A limit on failures in a row that finish no new round."""

    allowed: int
    spent: int = 0
    rounds: int = 0

    def allows_another(self, rounds: int) -> bool:
        """Count a failure that came with `rounds` finished in all."""
        self.spent = 1 if rounds > self.rounds else self.spent + 1
        self.rounds = max(self.rounds, rounds)
        return self.spent <= self.allowed


def worth_regrouping(seconds_left: float, speed_up: float, seconds_to_prepare: float) -> bool:
    """Whether a new attempt on more workers would save clearly more than it costs."""
    return seconds_left * (1 - 1 / speed_up) > 2 * (seconds_to_prepare + 2)
