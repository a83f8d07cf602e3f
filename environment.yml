# Everything that rankbench needs to build and run, without root. docs/installing.md has the commands.
name: rankbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=13
  - cmake>=3.22
  - ninja
  - pkg-config
  - openmpi=4.1
  - libboost-devel
  - fmt
  - rapidjson
  - tomlplusplus
  - pcre2
  - openblas
  - libhwloc
  - libxml2-devel  # which hwloc.pc names
  # For GPUs; the driver must support this version or a later one.
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-static
  - cuda-nvml-dev
  - libcublas-dev
  - nccl
