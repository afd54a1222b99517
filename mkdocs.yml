site_name: condor-mpi
site_description: Dependable MPI jobs on HTCondor
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
plugins: [search]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - index.md
      - tutorial.md
      - slurm.md
      - symptoms.md
      - glossary.md
  - How to:
      - user-guide.md
      - following.md
      - programs.md
      - scripts.md
      - submit-files.md
      - studies.md
      - checkpoints.md
      - stopping.md
      - debugging.md
      - groups.md
      - embedded-pool.md
      - other-systems.md
      - admin-guide.md
  - Reference:
      - options.md
      - exit-codes.md
      - output.md
      - shared-files.md
      - networks.md
      - busy-pools.md
      - accounting.md
      - api.md
      - compatibility.md
      - figures.md
  - For developers:
      - architecture.md
      - run-record.md
      - testing.md
