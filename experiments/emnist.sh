#!/usr/bin/env bash
# DKT from Omniglot to EMNIST, without augmentation and with it, and ProtoNet with it.
set -euo pipefail

quick=(--way 20 --queries 3 --optimizer muon --schedule one-cycle --learning-rate 4e-3
  --weight-decay 0.1)
fastvrf train omniglot-emnist --resume --method dkt --out runs/emnist/plain
for method in dkt protonet; do
  fastvrf train omniglot-emnist --resume --method $method --out runs/emnist/$method --augment \
    --backbone res6 "${quick[@]}" --steps 1600 --validations 2
done
for run in plain dkt protonet; do
  for shot in 1 5; do
    fastvrf eval runs/emnist/$run --way 5 --shot $shot --episodes 3000 --calibrate
  done
done
fastvrf plot reliability runs/emnist/{dkt,protonet} --label DKT --label ProtoNet --way 5 --shot 1 \
  --episodes 3000 --out docs/figures/reliability.png
