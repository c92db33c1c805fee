#!/usr/bin/env bash
# MetaVRF and ProtoNet on CIFAR-FS at an equal budget, and their learning curves.
set -euo pipefail

for method in protonet metavrf; do
  fastvrf train cifar-fs --resume --out runs/cifar-fs/$method --method $method --minutes 20 \
    --validations 8
done
fastvrf compare runs/cifar-fs/{protonet,metavrf} --way 5 --shot 1 --shot 5 --episodes 2000
fastvrf plot curves runs/cifar-fs/{protonet,metavrf} --by-time --out docs/figures/curves.png
