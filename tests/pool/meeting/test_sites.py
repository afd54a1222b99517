"""Jobs run on hosts with several interfaces, wrong names, firewalls, or only IPv6."""

from contextlib import ExitStack

import pytest
from support import MPIS
from support.hosts.sites import Ipv6Pool, UntidyPool
from support.jobs.common import FAST


@pytest.fixture(scope="module")
def untidy(needs_root):
    with UntidyPool() as pool:
        yield pool


@pytest.fixture(scope="module")
def ipv6(needs_root):
    with Ipv6Pool() as pool:
        yield pool


def _exchange(pool, mpi, *options):
    command = ["-n", 3, "--time-limit", 90, *options, mpi.build("tests/support/programs/place.c")]
    return pool.submit(pool.workdir(), command, nodes=2, mpi=mpi).wait()


def _assert_one_world(result):
    ranks = sorted(line.split()[0] for line in result.stdout.splitlines())
    assert (result.exit_code, ranks) == (0, ["0/3", "1/3", "2/3"]), result.stderr


def test_docker0_dead_ends_and_wrong_names_need_no_option(untidy, mpi):
    _assert_one_world(_exchange(untidy, mpi))


def test_all_traffic_keeps_to_the_given_interface_and_ports(untidy, mpi):
    rules = [
        "ip saddr 10.77.0.1 accept",  # the access point
        "ip daddr 10.88.0.0/24 tcp dport 20000-20099 accept",
        "tcp flags & (syn | ack) == syn drop",
    ]
    with ExitStack() as firewalls:
        for host in untidy.execute_hosts:
            firewalls.enter_context(untidy.firewall(host, *rules))
        options = ["--interface", "10.88.0.0/24", "--port-range", "20000-20099"]
        _assert_one_world(_exchange(untidy, mpi, *options))


@pytest.mark.parametrize(("names", "open_to"), [("aa", "10.88.0.0/24"), ("ab", "10.77.0.0/24")])
def test_htcondors_private_network_is_used_if_all_hosts_are_on_it(needs_root, names, open_to):
    settings = {
        f"ep{number}": f"PRIVATE_NETWORK_NAME = {name}\nPRIVATE_NETWORK_INTERFACE = fast0"
        for number, name in enumerate(names, 1)
    }
    rules = "ip saddr 10.77.0.1 accept", f"ip daddr != {open_to} tcp flags syn / syn,ack drop"
    with UntidyPool(host_config=settings) as pool, ExitStack() as firewalls:
        for host in pool.execute_hosts:
            firewalls.enter_context(pool.firewall(host, *rules))
        _assert_one_world(_exchange(pool, FAST, "--rendezvous-timeout", 30))


def test_an_unknown_interface_is_refused_with_those_that_exist(untidy):
    result = _exchange(untidy, FAST, "--interface", "ib9")
    assert result.exit_code == 125
    assert "--interface ib9 matches none of this host's" in result.stderr
    assert "docker0 (172.17.0.1)" in result.stderr


@pytest.mark.parametrize("name", ["mpich", "mvapich"])
def test_ipv6_only_hosts_need_no_option(ipv6, name):
    _assert_one_world(_exchange(ipv6, MPIS[name]))


@pytest.mark.parametrize("name", ["openmpi5", "intel"])
def test_an_mpi_that_needs_ipv4_is_refused_with_the_reason(ipv6, name):
    result = _exchange(ipv6, MPIS[name])
    assert result.exit_code == 125
    assert "eth0 has only IPv6, over which the launcher of" in result.stderr
