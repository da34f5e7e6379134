"""What all services share: settings, tables, object store, intake, jobs and audit."""

SERVICES = ("listener", "imaging", "pg", "exchange", "scheduler", "dashboard")
