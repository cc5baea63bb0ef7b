"""Reads a job's output, and tells first how the run ended, then why.

`scan` streams a log. It keeps the lines that match `signatures`, our own `reports`, and the log's
end, whose shape `structure` reads. `ending` decides how the run ended, and `rank` names the causes.
`diagnosis/judge.py` calls them, with what else is known of the job. `exceptions` and
`missing_names` judge an exception by its frames, and `details` words a finding from its quotes.

    signature   a message that is known to show a cause, or to suggest some
    hit         a line that matches a signature
    clue        a line that shows no fault, but something about the run, such as its scheduler
    stop        a line at which a program may have stopped, known by its shape, such as a traceback
    outlived    said of a stop that the run went on after
    kill        the scheduler's ending of the job
    report      a finding that tfcontainer itself printed in the log
"""
