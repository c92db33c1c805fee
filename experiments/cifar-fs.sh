#!/usr/bin/env bash
# MetaVRF and ProtoNet on CIFAR-FS at equal steps, their curves, and the paper's head and backbone.
set -euo pipefail

row() { fastvrf train cifar-fs --resume --out "runs/cifar-fs/$1" --bf16 --validations 8 "${@:2}"; }
for method in protonet metavrf; do
  row $method --method $method
  row $method-1 --method $method --seed 1
done
row points --no-prototypes
row conv4 --backbone conv4-256
tasks=(--way 5 --shot 1 --shot 5 --episodes 5000)
fastvrf compare runs/cifar-fs/{protonet,metavrf,points,conv4} "${tasks[@]}"
fastvrf compare runs/cifar-fs/{protonet,metavrf}-1 "${tasks[@]}"
fastvrf plot curves runs/cifar-fs/{metavrf,protonet} --label MetaVRF --label ProtoNet \
  --out docs/figures/curves.png
