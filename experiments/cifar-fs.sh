#!/usr/bin/env bash
# MetaVRF and ProtoNet on CIFAR-FS at equal steps, their learning curves, and the paper's backbone.
set -euo pipefail

row() { fastvrf train cifar-fs --resume --out "runs/cifar-fs/$1" --bf16 --validations 8 "${@:2}"; }
row protonet --method protonet
row metavrf
row conv4 --backbone conv4-256
fastvrf compare runs/cifar-fs/{protonet,metavrf,conv4} --way 5 --shot 1 --shot 5 --episodes 5000
fastvrf plot curves runs/cifar-fs/{metavrf,protonet} --label MetaVRF --label ProtoNet \
  --out docs/figures/curves.png
