#!/usr/bin/env bash
# MetaVRF on Omniglot, with and without transduction, and Fig. 5.
set -euo pipefail

fastvrf train omniglot --resume --out runs/omniglot --minutes 20 --validations 2
fastvrf compare runs/omniglot --way 5 --way 20 --way 100 --shot 1 --shot 5
fastvrf eval runs/omniglot --transductive --way 5 --shot 1 --episodes 1000
fastvrf eval runs/omniglot --transductive --way 5 --shot 5 --episodes 300
fastvrf eval runs/omniglot --transductive --way 20 --shot 1 --episodes 200
fastvrf eval runs/omniglot --transductive --way 20 --shot 5 --episodes 100
fastvrf eval runs/omniglot --transductive --way 100 --shot 5 --episodes 20
fastvrf plot shapes runs/omniglot --episodes 100 --out docs/figures/shapes.png
