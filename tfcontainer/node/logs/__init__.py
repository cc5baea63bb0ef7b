"""Reads a job's output: first how the run ended, then why.

`scan` streams a log. It keeps the lines that match `signatures`, our own `reports`, and the log's
end, whose shape `structure` reads. `ending` decides how the run ended, and `rank` names the causes.
"""
