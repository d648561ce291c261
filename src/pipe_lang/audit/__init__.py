"""Reading, checking, adding up and showing trails, for `pipe audit`.

    lines -> reading -> report -> table | JSON | page

`reading` turns lines into `entries` and checks the hash chain as it goes, and `verifying` gives the
verdict on that. A `report` is one pass over the entries: `summary` adds them all up, and `filters`
choose those to show. A trail may come from anyone, so no field is trusted, and memory does not grow
with its length.

There is no I/O here: lines come in and text goes out. `host/trail/` writes and finds the files.
"""
