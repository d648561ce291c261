"""What the operator wrote, or keeps, to decide a run."""
