"""Lines of a submit file that do not do what their author probably meant."""

from __future__ import annotations

import re
from typing import NamedTuple

_TRUE, _FALSE = r"^(true|yes|t|1)$", r"^(false|no|f|0)$"


class Trap(NamedTuple):
    """One kind of mistaken line, and what `import` does about it.

    `key` and `value` are patterns, and letter case does not count. `key` must match the whole key,
    and `value` may match anywhere in the value.
    """

    key: str
    value: str
    note: str
    replacement: str | None = None  # the new line, with {value}; empty to drop it; None to keep it
    way_out: str = ""  # if this is set, the line is refused, and this is the user's next step

    def catches(self, key: str, value: str) -> bool:
        return bool(re.fullmatch(self.key, key) and re.search(self.value, value, re.IGNORECASE))


def _slurm(key: str, advice: str) -> Trap:
    return Trap(key, "", f"this is Slurm's word, and HTCondor ignores it; {advice}.")


# fmt: off
TRAPS = (
    Trap("universe", r"^(docker|container)$", "parallel jobs cannot use this universe.",
         way_out="write `universe = parallel`, and start the arguments with the container's "
         "command, as in `apptainer exec image.sif ./solver`."),
    Trap("universe", r"^(?!parallel$|\$)", "a job of several nodes needs the parallel universe.",
         "universe = parallel"),
    Trap("container_image|docker_image", ".", "parallel jobs ignore this. Start the arguments "
         "with the container's command, as in `apptainer exec image.sif ./solver`."),
    Trap("output_destination", ".", "output returns through chirp, which only reaches the access "
         "point.", way_out="remove the line; `initialdir` chooses where output lands."),
    Trap("transfer_output_remaps", "://", "output returns through chirp, which cannot write to a "
         "URL.", way_out="give a path instead."),
    Trap("transfer_executable", _FALSE, "the wrapper is not installed on the nodes.", ""),
    Trap("want_io_proxy", _FALSE, "the nodes meet through chirp, which this turned off.", ""),
    Trap(r"\+parallelshutdownpolicy", "WAIT_FOR_ALL", "the wrapper waits for all nodes itself, "
         "and with this policy an eviction can hang the job or hide its failure.", ""),
    Trap("should_transfer_files", r"^always$", "HTCondor knows only YES, NO and IF_NEEDED.",
         "should_transfer_files = YES"),
    Trap("when_to_transfer_output", r"^on_exit_or_evict$", "on an eviction this mixes all nodes' "
         "files in one folder. The wrapper's --checkpoint GLOB gives each node its own back.",
         "when_to_transfer_output = ON_EXIT"),
    Trap("transfer_input_file", "", "HTCondor ignores this key without its final s.",
         "transfer_input_files = {value}"),
    Trap("transfer_output_file", "", "HTCondor ignores this key without its final s. With it, "
         "only these files would return; without the line, all new files do.", ""),
    Trap("should_transfer_file", "", "HTCondor ignores this key without its final s.",
         "should_transfer_files = {value}"),
    Trap("transfer_input_files", r"\.(tar|tgz|zip)\b", "archives are not unpacked by themselves. "
         "Do that in a script, and give it to the wrapper with --setup FILE."),
    Trap("transfer_input_files", r"orted_launcher|get_orted_cmd|sshd\.sh|condor_ssh",
         "the wrapper needs none of the old script's helpers."),
    Trap("transfer_output_files", "", "only these files return, from whichever nodes have them; "
         "no placeholder is needed. Without the line, all new files and folders return."),
    Trap("getenv", _TRUE, "some sites refuse this, and the wrapper does not need it. Name "
         "variables with -x NAME=VALUE, or load modules with --setup FILE."),
    Trap("environment", r"\$\{?[a-z_]\w*\b(?!\()", "no shell reads this line, so $NAME stays as "
         "it is. Extend a variable in a script, and give it to the wrapper with --setup FILE."),
    Trap("environment", r'^".*;\s*\w+=', "inside quotes, blanks separate variables, and a "
         "semicolon is part of the value."),
    Trap("environment", r"\b(MPDIR|EXINT|USE_OPENMP|OPENMPI_INSTALL_PATH)=", "the wrapper does "
         "not read the old script's variables; see --mpi-prefix, --interface and "
         "--threads-per-rank."),
    Trap("arguments", r"\$\(node\)", "all ranks get node 0's arguments, so $(Node) is 0. Each "
         "rank has its node's number in the variable CONDOR_MPI_NODE."),
    Trap("input", r"\$\(node\)", "only rank 0 reads standard input, from node 0's file."),
    Trap("log", r"\$\(node\)", "a job has one log, and $(Node) is not replaced in its name."),
    Trap("machine_count", r"^1$", "all ranks share one slot; request_cpus says how many."),
    Trap("request_disk", r"^\d+$", "a bare number is KiB here; write a unit, as in 10G."),
    Trap("request_memory", r"^\d\d?$", "a bare number is MiB here; write a unit, as in 4G."),
    Trap("on_exit_remove|on_exit_hold|max_retries|retry_until|success_exit_code", "",
         "the exit code is now the first failed rank's, and 125 if the launch or delivery failed."),
    Trap("checkpoint_exit_code|transfer_checkpoint_files", "", "parallel jobs ignore this; use "
         "the wrapper's --checkpoint GLOB and --checkpoint-exit-code N."),
    Trap("allowed_execute_duration", "", "parallel jobs ignore this; use the wrapper's "
         "--time-limit TIME."),
    Trap("job_max_vacate_time|kill_sig_timeout", "", "parallel jobs get the site's "
         "KILLING_TIMEOUT, whatever this says; `condor-mpi stop --grace TIME` has no such limit."),
    Trap("queue", r"^(?!1?$)", "in the parallel universe this makes one job with more nodes, not "
         "several jobs. The wrapper refuses it if the arguments differ. Run condor_submit once for "
         "each job."),
)
SLURM_WORDS = (
    _slurm("nodes", "use machine_count"),
    _slurm("ntasks|n_tasks", "use the wrapper's -n"),
    _slurm("n?tasks_per_node", "use request_cpus"),
    _slurm("cpus_per_task", "use request_cpus and the wrapper's --threads-per-rank"),
    _slurm("mem|mem_per_cpu", "use request_memory, which is per node"),
    _slurm("time|walltime", "use the wrapper's --time-limit"),
    _slurm("partition|constraint|nodelist", "use requirements"),
    _slurm("job_name", "use batch_name"),
    _slurm("gres", "use request_gpus"),
    _slurm("account", "use accounting_group"),
)
# fmt: on
