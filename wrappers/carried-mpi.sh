# The setup script behind `condor-mpi submit --carry-mpi`. The MPI travels as an archive, since
# HTCondor's transfer drops links and execute bits.
mkdir .carried-mpi || return
for archive in ./*.carried-mpi.tar .condor-mpi/files/*.carried-mpi.tar; do
    if [ -f "$archive" ]; then
        tar -xf "$archive" -C .carried-mpi && rm "$archive" || return
    fi
done
export PATH="$PWD/.carried-mpi/bin:$PATH"
