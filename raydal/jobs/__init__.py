"""The drivers: each cuts a job into units, hands them out, and aggregates what comes back."""
