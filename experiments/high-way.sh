#!/usr/bin/env bash
# A model of three minutes, tested at far more ways and bases than it was trained with.
set -euo pipefail

fastvrf train omniglot --resume --out runs/omniglot-3 --minutes 3 --no-validate
fastvrf eval runs/omniglot-3 --way 1000 --shot 5 --episodes 5
for bases in exact 65536 512; do
  fastvrf eval runs/omniglot-3 --way 100 --shot 5 --bases $bases --episodes 20
done
