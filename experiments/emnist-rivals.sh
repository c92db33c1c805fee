#!/usr/bin/env bash
# DKT's covariances and its rivals from Omniglot to EMNIST, each on 16,000 training images.
set -euo pipefail

quick=(--way 20 --queries 3 --optimiser muon --schedule one-cycle --learning-rate 4e-3
  --weight-decay 0.1)
row() {
  fastvrf train omniglot-emnist --resume --out "runs/emnist-rivals/$1" --backbone conv4-256 \
    --augment "${quick[@]}" --steps 200 --no-validate "${@:2}"
  fastvrf eval "runs/emnist-rivals/$1" --way 5 --shot 1 --episodes 300 --calibrate
}
for covariance in bncossim cossim linear poly1 poly2 rbf matern; do
  row $covariance --method dkt --covariance $covariance
done
for method in metavrf protonet matchingnet relationnet feature-transfer baseline++ maml; do
  row $method --method $method
done
