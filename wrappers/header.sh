#!/bin/sh
# An MPI wrapper for HTCondor, made by condor-mpi @VERSION@ (wrapper format @FORMAT@).
# Defaults: @DEFAULTS@
#
# Run this file with --help to see how it is used. To change it, generate it again: a zip archive
# follows this script, which an editor would damage. The archive holds the licences.

set +aeu # bash takes these from an exported SHELLOPTS

# A broken Python may die before it runs a line, so each is tried first. The trial also prints the
# job's environment as it was before this shell, which drops some names.
# With -B, a Python that is among the job's inputs writes no bytecode into them.
condor_mpi_trial='import sys, zlib, _ctypes, _json
assert sys.version_info >= (3, 9)
try: print(open(sys.argv[1], "rb").read().hex(), flush=True)
except OSError: pass
import posix; posix._exit(0)'
# The system's own Python need only load, and have its standard library. That is far quicker.
condor_mpi_try() {
    if [ -z "$LD_LIBRARY_PATH$LD_PRELOAD" ] && [ "$(command -v "$1")" -ef /usr/bin/python3 ]; then
        set -- "$1" "$("$1" -V)"
        set -- "$1" "${2#Python 3.}"
        for condor_mpi_library in /usr/lib /usr/lib64; do
            [ "${2%%.*}" -ge 9 ] && [ -r "$condor_mpi_library/python3.${2%%.*}/ctypes/util.py" ] &&
                [ -x /usr/bin/od ] && exec /usr/bin/od -An -v -tx1 /proc/$$/environ
        done
    fi
    exec "$1" -IBS -c "$condor_mpi_trial" /proc/$$/environ
}
# Signals are held back from the start, so that one sent while Python loads is not lost.
condor_mpi_start='import gc, os, sys
gc.disable()
import _signal as s, _warnings, marshal, zipimport
from _frozen_importlib_external import MAGIC_NUMBER
s.pthread_sigmask(s.SIG_BLOCK, (s.SIGHUP, s.SIGINT, s.SIGQUIT, s.SIGTERM, s.SIGUSR1, s.SIGUSR2))
_warnings.filters.insert(0, ("ignore", None, Warning, None, 0))
try:
    while (descriptor := os.open(os.devnull, os.O_RDWR)) < 3: pass  # for a closed stdin or stdout
    os.close(descriptor)
    descriptor = os.open(sys.argv[1], os.O_RDONLY)
    read = zipimport.zipimporter("/proc/self/fd/%d" % descriptor).get_data
    try: code = marshal.loads(read("bytecode/%s/loader" % MAGIC_NUMBER.hex()))
    except OSError: code = read("loader.py")
    exec(code)
    loader = install(read)
    from condor_mpi.node.boot.wrapper import main
except Exception as error:
    sys.stderr.write("condor-mpi: the wrapper is damaged (%s); generate it again.\n" % error)
    sys.exit(125)
main(descriptor, loader)'
export PATH="${PATH:+$PATH:}/usr/bin:/bin:/usr/local/bin" # by which Python finds its own path
for condor_mpi_python in @PYTHONS@; do
    { condor_mpi_environment=$(condor_mpi_try "$condor_mpi_python"); } </dev/null 2>/dev/null || continue
    exec "$condor_mpi_python" -IBS -X utf8 -c "$condor_mpi_start" "$0" "$@" 9<<END
$condor_mpi_environment
END
done

# Without Python: say so, tell the other nodes, and leave HTCondor no reason to restart the job.
problem='no Python 3.9 or later was found (@LOOKED_FOR@).'
next='install one on this host, or name one with `condor-mpi wrapper --python PATH`.'
printf 'condor-mpi: on %s, %s\ncondor-mpi:   Next: %s\n' "$(uname -n)" "$problem" "$next" >&2
[ -r "$_CONDOR_JOB_AD" ] || exit 125
chirp=$(condor_config_val LIBEXEC 2>/dev/null)/condor_chirp
spool=$_CONDOR_REMOTE_SPOOL_DIR/.condor-mpi-spool
note='\n{"format": 1, "event": "note", "node": %d, "text": "%s", "next_step": "%s", "exit_code": 125}\n'
{
    "$chirp" ulog "condor-mpi: node $_CONDOR_PROCNO has no Python 3.9 or later"
    token=$("$chirp" get_job_attr JobCurrentStartDate) && [ "$_CONDOR_NPROCS" -gt 1 ] &&
        for try in 1 2 3 4 5 6; do # another node has to make the folder
            printf "$note" "$_CONDOR_PROCNO" "$problem" "$next" |
                "$chirp" put -mode wca -perm 600 - "$spool/notes.$token" && break
            sleep 1
        done
    # A listed output that is missing restarts the job. A socket in its place is skipped.
    [ "$_CONDOR_JOB_IWD" = "$_CONDOR_SCRATCH_DIR" ] || exit 125
    sed -n 's/^TransferOutput = "\(.*\)"$/\1/p' "$_CONDOR_JOB_AD" | tr , '\n' | while read -r name; do
        [ -z "$name" ] || [ -e "$name" ] || mkdir -p -- "$(dirname -- "${name}x")"
        [ -z "$name" ] || [ -e "$name" ] ||
            perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; bind S, sockaddr_un shift or exit 1' -- "$name" ||
            python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' "$name" ||
            "$chirp" set_job_attr PeriodicHold true
    done
} >/dev/null 2>&1
exit 125
