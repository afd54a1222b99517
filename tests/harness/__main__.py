"""Build everything that pools need, so that no test pays for it."""

from concurrent.futures import ThreadPoolExecutor

from .cache import CACHE
from .conda import PYTHONS, python
from .gridengine import gridengine_layer
from .image import image
from .mpis import CONDA_MPIS
from .product import product_venv

print(f"Preparing the test hosts' software in {CACHE} (a few minutes, the first time).", flush=True)
with ThreadPoolExecutor() as threads:
    debian = threads.submit(lambda: (image(), product_venv(), gridengine_layer()))
    for age in PYTHONS:
        python(age)
    for mpi in CONDA_MPIS:
        assert mpi.prefix.is_dir()
    debian.result()
