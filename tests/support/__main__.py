"""Build everything that pools need, so that no test pays for it."""

from concurrent.futures import ThreadPoolExecutor

from support.batch.gridengine import gridengine_layer
from support.jobs.debugging import py_spy
from support.software.cache import CACHE
from support.software.codes import CODES, code_prefix
from support.software.conda import PYTHONS, apptainer, debuggers, python
from support.software.hdf5 import BUILDS, hdf5_prefix
from support.software.image import TESTING, image
from support.software.mpis import CONDA_MPIS
from support.software.product import product_venv

print(f"Preparing the test hosts' software in {CACHE} (a few minutes, the first time).", flush=True)
with ThreadPoolExecutor() as threads:
    debian = threads.submit(lambda: (image(), product_venv(), gridengine_layer()))
    testing = threads.submit(lambda: (image(TESTING), product_venv(TESTING)))
    for age in PYTHONS:
        python(age)
    for mpi in CONDA_MPIS:
        assert mpi.prefix.is_dir()
    for family in BUILDS:
        hdf5_prefix(family)
    for name in CODES:
        code_prefix(name)
    apptainer()
    debuggers()
    py_spy()
    debian.result()
    testing.result()
