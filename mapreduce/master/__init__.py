"""The job master: it accepts jobs, schedules their tasks and commits their output."""
