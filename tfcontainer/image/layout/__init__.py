"""Step 3 of a build: functions of the joined file table give all that no package brings."""
