"""What a launcher's adapter leaves to the MPI."""

import pytest

from condor_mpi.model.launch.installation import INTEL_MPI, MPICH, MVAPICH, OPEN_MPI, Installation
from condor_mpi.mpi import containers
from condor_mpi.mpi.adapter import Place
from condor_mpi.mpi.detect import adapter_for, identify


@pytest.mark.parametrize("family", [OPEN_MPI, MPICH, INTEL_MPI])
def test_on_a_fast_fabric_the_mpi_chooses_its_own_transport(family):
    place = Place(0, 4, "10.0.0.1", "eth0", True, (20000, 20099), "/dev/shm", None, {})
    settings = adapter_for(Installation(family, "5.0.0", "/mpi", ""), place).rank_defaults({})
    choosers = {"UCX_NET_DEVICES", "UCX_TLS", "FI_PROVIDER", "OMPI_MCA_btl", "OMPI_MCA_pml"}
    assert "FI_TCP_IFACE" in settings
    assert not choosers & settings.keys()


def test_mvapich2_is_kept_from_binding_every_slots_ranks_to_the_same_cores():
    place = Place(0, 4, "10.0.0.1", "eth0", False, None, "/dev/shm", None, {})
    settings = adapter_for(Installation(MVAPICH, "2.3.7", "/mpi", ""), place).rank_defaults({})
    assert settings["MV2_ENABLE_AFFINITY"] == "0"


@pytest.mark.parametrize(
    ("tool", "family"),
    [(b"\x7fELF MPICH Version", MPICH), (b"\x7fELF MVAPICH Version", MVAPICH), (b"#!sh", MVAPICH)],
)
def test_mpichversion_is_run_only_if_it_may_name_mvapich(tmp_path, tool, family):
    def run(words):
        return "HYDRA build details: Version: 4.3" if words[1:] else "MVAPICH Version: 4.1"

    (tmp_path / "mpichversion").write_bytes(tool)
    assert identify(str(tmp_path / "mpirun"), run).family == family


@pytest.mark.parametrize(
    ("line", "drops"),
    [
        ("apptainer exec --nv -e image.sif ./solver", True),
        ("singularity exec -B /data --containall image.sif ./solver", True),
        ("apptainer exec image.sif sh -e job.sh", False),
        ("apptainer exec --nv image.sif ./solver -e 3", False),
        ("podman run image ./solver", True),
        ("podman run --env-host image ./solver", False),
        ("bwrap --clearenv ./solver", True),
        ("./solver --cleanenv", False),
    ],
)
def test_a_container_that_drops_the_launchers_variables_is_known(line, drops):
    command, *words = line.split()
    assert containers.drops_variables(command, words) == drops


@pytest.mark.parametrize(
    ("has_fabric", "environment", "skips"),
    [(False, {}, True), (True, {}, False), (False, {"HWLOC_COMPONENTS": "x86"}, False)],
)
def test_open_mpi_4s_daemon_looks_for_devices_only_if_they_matter(has_fabric, environment, skips):
    place = Place(1, 2, "10.0.0.1", "eth0", has_fabric, None, "/dev/shm/x", None, environment)
    adapter = adapter_for(Installation(OPEN_MPI, "4.1.6", "/opt/mpi", "/opt/mpi/bin/mpirun"), place)
    assert ("HWLOC_COMPONENTS" in adapter.daemon_environment()) == skips
