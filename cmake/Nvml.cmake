# Finds nvml.h: in the toolkit, or where scripts/setup.sh puts it. The library is the driver's, loaded at run time.
find_path(NVML_INCLUDE_DIR nvml.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/nvml/nvidia/cu13/include
          DOC "The folder that holds nvml.h")
if(NOT NVML_INCLUDE_DIR)
  message(WARNING "rankbench: nvml.h was not found, so this build cannot read GPUs' inventory or telemetry, and "
                  "`accept` cannot pass on GPUs. Build with scripts/run, which fetches it, or set NVML_INCLUDE_DIR.")
endif()
