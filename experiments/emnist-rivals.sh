#!/usr/bin/env bash
# DKT's covariances and its rivals from Omniglot to EMNIST, each on 16,000 training images.
set -euo pipefail

row() {
  fastvrf train omniglot-emnist --resume --out "runs/emnist-rivals/$1" --backbone conv4-256 \
    --augment --steps 200 --no-validate "${@:2}"
  fastvrf eval "runs/emnist-rivals/$1" --way 5 --shot 1 --episodes 300 --calibrate
}
for covariance in bncossim cossim linear poly1 poly2 rbf matern; do
  row $covariance --method dkt --covariance $covariance
done
for method in metavrf protonet matchingnet relationnet feature-transfer baseline++ maml; do
  row $method --method $method
done
