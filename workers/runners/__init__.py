"""One runner for each kind of job. They run in a job's own processes, never in the worker."""
