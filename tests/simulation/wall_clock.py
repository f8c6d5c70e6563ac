"""A machine's wall clock. It may be hours wrong, and be stepped while the node runs."""

_EPOCH = 1_700_000_000.0
STEPS_S = (-7200, -100, -5, 5, 100, 7200)


class WallClock:
    def __init__(self, timeline, error_s):
        self.error_s = error_s
        self.behind_s = 0  # for one boot
        self.was_set_back = False
        self.steps = 0
        self.stored_steps = 0  # those that a commit has followed
        self._timeline = timeline

    def read(self):
        return _EPOCH + self.error_s - self.behind_s + self._timeline.now

    def step(self, by_s):
        self.error_s += by_s
        self.was_set_back |= by_s < 0
        self.steps += 1
