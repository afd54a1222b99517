# An example of a site's setup script, for --setup in CONDOR_MPI_OPTIONS (see site.conf).
#
# Only the access point needs this file: it travels inside each wrapper. bash sources it on every
# node, before the users' own scripts and before the MPI is looked for. If its last command fails,
# the job ends with what it printed.

# `module` is defined if the node has Environment Modules or Lmod.
# module load mpi/openmpi-x86_64 || return

# Without modules, put the MPI's launcher on PATH; its libraries are found from there.
for folder in /usr/lib64/openmpi/bin /opt/openmpi/bin; do
    if [ -x "$folder/mpirun" ]; then
        export PATH="$folder:$PATH"
        break
    fi
done

# RDMA needs to lock memory. A limit set here would not reach the ranks: set LimitMEMLOCK=infinity
# for the condor service instead.
