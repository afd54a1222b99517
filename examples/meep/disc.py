"""Light in a waveguide that ends at a glass disc. All ranks write each HDF5 file together."""

import meep as mp

guide = mp.Block(mp.Vector3(7, 1), center=mp.Vector3(-3.5), material=mp.Medium(index=3))
disc = mp.Cylinder(radius=2, center=mp.Vector3(2), material=mp.Medium(index=1.5))
source = mp.Source(mp.ContinuousSource(frequency=0.2), mp.Ez, center=mp.Vector3(-5))
simulation = mp.Simulation(
    cell_size=mp.Vector3(14, 8),
    resolution=12,
    geometry=[guide, disc],
    sources=[source],
    boundary_layers=[mp.PML(1)],
)
simulation.run(mp.at_beginning(mp.output_epsilon), mp.at_every(20, mp.output_efield_z), until=60)
