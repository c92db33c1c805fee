#!/usr/bin/env bash
# The paper's MetaVRF, its variants and its rivals on Omniglot, each on the same 80,000 images.
set -euo pipefail

runs=()
variant() {
  runs+=("runs/variants/$1")
  fastvrf train omniglot --resume --out "runs/variants/$1" --backbone conv4-256 --bf16 \
    --way 20 --queries 3 --steps 1000 --no-validate "${@:2}"
}
paper=(--bases 512)
variant cell "${paper[@]}" --context cell
variant seed-1 "${paper[@]}" --context cell --seed 1
variant no-lstm "${paper[@]}"
variant bilstm "${paper[@]}" --context bilstm
variant attention "${paper[@]}" --context cell --prior attention
variant fixed "${paper[@]}" --no-infer
variant default
variant prototypes --prototypes
variant protonet --method protonet
fastvrf compare "${runs[@]}" --way 5 --way 20 --episodes 500
