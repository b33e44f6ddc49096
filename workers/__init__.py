"""Workers: the long-lived service, and the processes in which jobs run."""
