#!/usr/bin/env bash
# MetaVRF and ProtoNet on Omniglot at equal steps, other ways and bases, and Fig. 5.
set -euo pipefail

row() { fastvrf train omniglot --resume --out "runs/omniglot/$1" --bf16 --validations 2 "${@:2}"; }
row protonet --method protonet
row metavrf
row prototypes --prototypes
fastvrf compare runs/omniglot/{protonet,metavrf,prototypes} --way 5 --way 20 --way 100 --shot 1 --shot 5
fastvrf eval runs/omniglot/metavrf --transductive --way 5 --shot 1
fastvrf compare runs/omniglot/{protonet,metavrf,prototypes} --way 1000 --shot 5 --episodes 20
for run in metavrf prototypes; do
  for draws in --no-hadamard --hadamard; do
    fastvrf eval runs/omniglot/$run --way 20 --shot 1 --bases 512 --bases 4096 $draws
  done
done
fastvrf plot shapes runs/omniglot/{metavrf,protonet} --label MetaVRF --label ProtoNet \
  --episodes 100 --out docs/figures/shapes.png
