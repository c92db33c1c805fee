#!/usr/bin/env bash
# Hadamard draws against dense ones at equal D: on one trained model, and in training.
set -euo pipefail

fastvrf train omniglot --resume --out runs/hadamard/exact --steps 400 --no-validate
for bases in 512 4096; do
  for draws in --no-hadamard --hadamard; do
    fastvrf eval runs/hadamard/exact --way 20 --shot 1 --bases $bases $draws
  done
done
for draws in no-hadamard hadamard; do
  fastvrf train omniglot --resume --out runs/hadamard/$draws --steps 400 --no-validate --bases 512 --$draws
done
fastvrf compare runs/hadamard/{no-hadamard,hadamard} --way 20 --shot 1
