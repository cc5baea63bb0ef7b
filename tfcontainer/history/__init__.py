"""What became of jobs: their evidence, and the views of `jobs`, `explain`, `report` and `logs`."""
