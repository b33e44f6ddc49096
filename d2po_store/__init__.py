"""What outlives a process: settings, tables, the job ledger, the object store and wake-ups."""
