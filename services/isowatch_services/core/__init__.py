"""What all services share: settings, tables, object store, intake, jobs and audit."""
