"""Learning-rate schedules and update rules."""
