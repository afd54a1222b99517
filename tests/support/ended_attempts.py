"""Make the run record of an attempt that has ended, with no pool."""

from condor_mpi.model.files.lines import encode_line
from support.sandboxes import Sandboxes, write


def attempt(root, kind, name="run-1", number=1, nodes=1, **files):
    job = Sandboxes(root, nodes, ["state"], name, number)
    write(job.nodes[0], **files)
    job.deliver(final=kind == "finished")
    end(job, kind)
    return job


def end(job, kind):
    code, spool = 143 * (kind != "finished"), str(job.job_dir / "no-spool")
    header = {"job": job.paths.job, "global_id": "x", "command": ["a"], "nodes": 1, "slots": []}
    outcome = {"kind": kind, "message": "", "stderr_tail": "", "out_of_memory": False}
    events = {
        "attempt": {**header, "spool": spool},
        "outcome": {**outcome, "exit_code": code},
        "ended": {"exit_code": code, "complaints": [], "requeue": False},
    }
    job.record.mkdir(parents=True, exist_ok=True)
    with open(job.record / "events.jsonl", "ab") as file:
        for event, fields in events.items():
            file.write(encode_line(event, attempt=job.attempt, time=1.0, **fields))
