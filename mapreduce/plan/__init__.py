"""From a submission to splits, tasks and attempts. Every engine keeps track of a job with these."""
