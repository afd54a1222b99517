"""How often two hidden ranks that each run as a world of their own go unnoticed."""

import argparse

from support import CONDA_MPIS, Pool
from support.jobs.common import script

# The program only starts and ends its MPI. No file names it, and it gets no variable of ours.
DRIVER = """
cat >rank <<'END'
mkfifo f$$; read -t 2.$RANDOM <>f$$; rm f$$
if true; then exec env -i HOME=/tmp PATH={prefix}/bin OMPI_MCA_plm=isolated {hello}; fi
END
for _ in $(seq {count}); do
    mpirun -n 2 bash -c "$(cat rank)" >/dev/null 2>said
    echo "$?-$(grep -c 'ran alone' said)"
done
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30, help="launches under each MPI")
    count = parser.parse_args().count
    with Pool(2, slots=len(CONDA_MPIS), cpus=1) as pool:
        jobs = {}
        for mpi in CONDA_MPIS:
            hello, job_dir = mpi.build("tests/support/programs/hello.c"), pool.workdir()
            lines = script(job_dir, DRIVER.format(prefix=mpi.prefix, hello=hello, count=count))
            jobs[mpi.name] = pool.submit(job_dir, nodes=2, mpi=mpi, options=["--script"], **lines)
            jobs[mpi.name].slot_of(0)
        for name, job in jobs.items():
            codes = job.wait(60 + 20 * count).stdout.split()
            print(f"{name}: {codes.count('125-1')} of {len(codes)} failed with 125, and said why")


if __name__ == "__main__":
    main()
