"""What all services share: settings, tables, object store, intake, jobs and audit."""

SERVICES = ("listener", "imaging", "tracking", "pg", "exchange", "scheduler", "dashboard")
