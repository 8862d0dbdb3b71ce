"""Every number that the gate decides by. Sizes are logarithms of ratios. benchmarks/gate.py measures what they do."""

import math

# Chances.
ALARM_CHANCE = 0.0025  # How often noise alone may trip one test.
# A wrong new level would fail good runs until someone accepted one, so it takes far more evidence than an alarm.
CERTAIN_CHANCE = 0.00001
OUTLIER_CHANCE = 0.01

# Sizes.
LEAST_NOISE = 0.002  # Identical runs, or times that a log has rounded, must not make the gate infinitely sharp.
JUMP = math.log(1.15)  # Healthy benchmarks have single runs that are up to about 10% off, and 20% must fail at once.
EARLY_SLOWDOWN = math.log(1.18)  # Two or three runs are a poor baseline: 20%, less a little for noise.
GROSS = math.log(1.95)  # Twice as slow, less a little for noise. No estimate of noise excuses it.
USEFUL_CHANGE = 0.05  # As a fraction. A history that would miss it is coarse.
MODES_APART = 8  # In deviations of the noise within a mode.
OTHER_NOISE = 3  # A level whose deviation differs from the last one's by this factor goes by its own alone.

# Numbers of runs.
PROMPT_RUNS = 5
LONGEST_WINDOW = 30
ANCHOR_RUNS = 40  # A level keeps its first runs for good, so that no drift is slow enough to carry the baseline along.
FEWEST_BEFORE = 5  # Before a small shift.
FEWEST_FOR_MODES = 10
RECOVERY_RUNS = 10
LUCKY_RUNS = 7  # A speed-up smaller than a jump must outlast this many.
JUMP_RUNS = 2  # And a larger one this many in a row.
MOST_OPEN = 8  # Regressions on top of each other.

# Degrees of freedom and correlation.
CARRIED_DEGREES = 20  # How far the noise of an earlier level is trusted.
OWN_DEGREES = 4  # With fewer, a level cannot show that its noise is another.
FEWEST_DEGREES = 7  # Correlation lowers the degrees, but not so far that the gate sees nothing.
# A short history cannot show that its speed does not wander, so some wandering is assumed until it has this many runs.
TRUSTED_RUNS = 30
ASSUMED_CORRELATION = 0.5
STRONG_CORRELATION = 0.8
MOST_CORRELATION = 0.9
