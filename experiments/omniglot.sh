#!/usr/bin/env bash
# MetaVRF and ProtoNet on Omniglot at equal steps, other ways and bases, and Fig. 5.
set -euo pipefail

for method in protonet metavrf; do
  fastvrf train omniglot --resume --out runs/omniglot/$method --method $method --bf16 --validations 2
done
fastvrf compare runs/omniglot/{protonet,metavrf} --way 5 --way 20 --way 100 --shot 1 --shot 5
fastvrf eval runs/omniglot/metavrf --transductive --way 5 --shot 1
fastvrf eval runs/omniglot/metavrf --way 1000 --shot 5 --episodes 20
for bases in 512 4096; do
  for draws in --no-hadamard --hadamard; do
    fastvrf eval runs/omniglot/metavrf --way 20 --shot 1 --bases $bases $draws
  done
done
fastvrf plot shapes runs/omniglot/{metavrf,protonet} --label MetaVRF --label ProtoNet \
  --episodes 100 --out docs/figures/shapes.png
