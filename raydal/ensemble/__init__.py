"""From members' probabilities to the worst-case set, WOMP, the floor and the estimate."""
