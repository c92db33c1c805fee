#!/usr/bin/env bash
# DKT's spectral mixture on periodic functions with five seeds, two rivals, and the bands of Fig. 3.
set -euo pipefail

row() {
  fastvrf train periodic --resume --out "runs/periodic/$1" "${@:2}"
  fastvrf eval "runs/periodic/$1"
  fastvrf eval "runs/periodic/$1" --dataset periodic-out-of-range
}
for seed in 0 1 2 3 4; do row spectral-$seed --method dkt --seed $seed; done
row rbf --method dkt --covariance rbf --no-skip --weight-decay 0
row feature-transfer --method feature-transfer
fastvrf plot bands runs/periodic/{feature-transfer,rbf,spectral-0} --label "Feature Transfer" \
  --label "DKT, RBF" --label "DKT, spectral mixture" --out docs/figures/bands.png
