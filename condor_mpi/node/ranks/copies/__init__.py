"""Notice, while the ranks run, that the nodes' copies of a file have come to differ.

`docs/shared-files.md` describes the behaviour. Start with `watch`, and then read `directory`. These
words are used throughout:

A *deed* is a record of one thing that a node did to a file. `model.copies` lists the kinds. A
node's *news* are the deeds that it has yet to send. The other nodes *take in* those deeds.

An *event* is the kernel's report of a use of a file, through inotify. It does not name the process.
A *look* reads the events that are waiting, and turns them into deeds.

To *clear* a file is to shorten, remove, replace or rename it. Another node *follows* when it does
the same to its own copy. A copy is *stale* once another node has changed its own.

Once the job is known to use MPI-IO, the nodes watch *closely*: they report changes to all files.
"""
