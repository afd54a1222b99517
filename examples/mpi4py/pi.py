"""Each rank integrates its share of 4 / (1 + x * x) from 0 to 1."""

from mpi4py import MPI

world, steps = MPI.COMM_WORLD, 100_000
points = ((i + 0.5) / steps for i in range(world.rank, steps, world.size))
pi = world.reduce(sum(4 / (1 + x * x) / steps for x in points))
if world.rank == 0:
    print(f"pi is {pi:.8f}, from {world.size} ranks")
