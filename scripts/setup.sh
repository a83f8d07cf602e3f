# shellcheck shell=bash
# Installing and building, for the scripts beside this file. Everything is said on standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_dir=${RANKBENCH_BUILD_DIR:-$root/build}

build_packages=(g++ cmake ninja-build pkg-config openmpi-bin libopenmpi-dev libboost-program-options-dev libfmt-dev
  rapidjson-dev libopenblas-dev libhwloc-dev libtomlplusplus-dev libpcre2-dev libgtest-dev nlohmann-json3-dev python3)

say() { echo "rankbench: $*" >&2; }

# The GPUs that this shell may use.
count_gpus() {
  local count visible
  count=$(nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null | grep -c '^GPU-' || true)
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    # CUDA stops reading the list at the first entry that is no device.
    visible=$(tr ',' '\n' <<<"$CUDA_VISIBLE_DEVICES" | sed -E '/^ *([0-9]+|GPU-.+|MIG-.+) *$/!Q' | wc -l)
    ((visible >= count)) || count=$visible
  fi
  echo "$count"
}

have_nvcc() { command -v nvcc >/dev/null || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; }

# have_header NAME [PREFIX]: whether it is there, or with the system's or the toolkit's headers.
have_header() {
  local prefix
  for prefix in "${2:-/usr}" /usr/local "${CUDA_HOME:-/usr/local/cuda}" "$(dirname "$(command -v nvcc)")/.."; do
    [[ ! -f $prefix/include/$1 ]] || return 0
  done
  return 1
}

# NVIDIA's packages that this machine lacks: the toolkit of the driver's version if there is a GPU, and NCCL.
missing_cuda_packages() {
  [[ ${RANKBENCH_CUDA:-AUTO} != OFF ]] || return 0
  if ! have_nvcc; then
    (($(count_gpus) > 0)) || return 0
    nvidia-smi | sed -nE 's/.*CUDA Version: *([0-9]+)\.([0-9]+).*/cuda-toolkit-\1-\2/p'
  fi
  have_header nccl.h "${NCCL_HOME:-}" || echo libnccl-dev
}

stop_for_packages() {
  say "$1"
  echo "  sudo apt-get install --no-install-recommends ${missing[*]}" >&2
  if [[ ${missing[*]} =~ cuda-toolkit|libnccl ]]; then
    say "CUDA and NCCL come from NVIDIA's repository (https://developer.nvidia.com/cuda-downloads)." \
      "To build for CPUs alone, set RANKBENCH_CUDA=OFF."
  fi
  exit 2
}

install_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu, so nothing is installed; the build needs the equivalents of: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if (($(id -u) != 0)); then
    as_root=(sudo)
    sudo -n true 2>/dev/null || { [[ -t 0 ]] && command -v sudo >/dev/null && sudo -v; } ||
      stop_for_packages "packages are missing, and this user may not install them. Have someone run:"
  fi
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying the lists that are there"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2 ||
    stop_for_packages "this failed:"
}

# Some toolkits lack nvml.h. cmake/Nvml.cmake looks for it here too, and the build goes on without it.
fetch_nvml_header() {
  local package=nvidia-nvml-dev==13.0.87
  if [[ ${RANKBENCH_CUDA:-AUTO} == OFF ]] || ! have_nvcc || have_header nvml.h; then return; fi
  [[ ! -f $build_dir/nvml/nvidia/cu13/include/nvml.h ]] || return 0
  say "the CUDA toolkit lacks nvml.h; fetching NVIDIA's $package"
  python3 -m pip install --quiet --disable-pip-version-check --retries 1 --no-deps --only-binary :all: --upgrade \
    --target "$build_dir/nvml" "$package" >&2 || say "that failed, so GPUs' inventory and telemetry cannot be read"
}

# Installs what is missing, and builds the given CMake target.
install_and_build() {
  local cuda_packages
  mapfile -t cuda_packages < <(missing_cuda_packages)
  install_packages "${build_packages[@]}" "${cuda_packages[@]}"
  fetch_nvml_header
  local settings=(-DRANKBENCH_CUDA="${RANKBENCH_CUDA:-AUTO}")
  [[ -f $build_dir/CMakeCache.txt ]] || settings+=(-G Ninja)
  [[ -z ${RANKBENCH_WERROR:-} ]] || settings+=(-DRANKBENCH_WERROR="$RANKBENCH_WERROR")
  cmake -S "$root" -B "$build_dir" "${settings[@]}" >&2
  cmake --build "$build_dir" --target "$1" --parallel "$(nproc)" >&2
}
