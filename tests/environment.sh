# shellcheck shell=bash
# Sourced under `set -e`. `use_python` sets INGOT_PYTHON to an interpreter that has PyTorch and the
# test tools. Unless the variable names one already, it is installed once, in the user's cache folder.

torch_version=2.13.0
torchvision_version=0.28.0
transformers_version=5.17.0
cache_folder=${XDG_CACHE_HOME:-~/.cache}/ingot

create_venv() {
  cmake/install-dependencies.sh python3-venv
  /usr/bin/python3 -m venv --clear "$1"
}

pip_install() { "$1/bin/python" -m pip install -q --root-user-action=ignore "${@:2}"; }

# conda-forge's PyTorch comes without the gigabytes of CUDA libraries that PyPI's depends on.
create_python() {
  local prefix=$1
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$prefix" -c conda-forge python=3.11 pip "pytorch=$torch_version=cpu_mkl*" \
      "torchvision=$torchvision_version=cpu*" "transformers=$transformers_version" && return
    rm -rf "$prefix"
  fi
  create_venv "$prefix"
  pip_install "$prefix" "torch==$torch_version" "torchvision==$torchvision_version" \
    "transformers==$transformers_version"
}

use_python() {
  if [[ -z ${INGOT_PYTHON:-} ]]; then
    local prefix=$cache_folder/python-torch-$torch_version
    if [[ ! -e $prefix/complete ]]; then
      echo "Installing PyTorch in $prefix; this takes some minutes" >&2
      create_python "$prefix"
      touch "$prefix/complete"
    fi
    if ! cmp -s tests/requirements.txt "$prefix/complete"; then
      pip_install "$prefix" -r tests/requirements.txt
      cp tests/requirements.txt "$prefix/complete"
    fi
    INGOT_PYTHON=$prefix/bin/python
  fi
  export INGOT_PYTHON
}
