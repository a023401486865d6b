"""Background work: jobs and periodic tasks, queues and leases, daily schedules, compaction, and the worker."""
