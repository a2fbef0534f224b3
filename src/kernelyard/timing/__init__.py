"""Rounds, intervals and comparisons: functions of numbers, with no torch and no I/O."""
