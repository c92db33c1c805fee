#!/usr/bin/env bash
# MetaVRF's variants and its rivals on Omniglot, each on the same 32,000 training images.
set -euo pipefail

runs=()
variant() {
  runs+=("runs/variants/$1")
  fastvrf train omniglot --resume --out "runs/variants/$1" --backbone conv4-256 \
    --way 20 --queries 3 --steps 400 --no-validate "${@:2}"
}
paper=(--bases 512 --context cell)
variant cell "${paper[@]}"
variant seed-1 "${paper[@]}" --seed 1
variant no-lstm --bases 512
variant bilstm --bases 512 --context bilstm
variant attention "${paper[@]}" --prior attention
variant fixed-512 --bases 512 --no-infer
variant focus "${paper[@]}" --focus
variant exact --context cell
for method in protonet r2d2 maml; do variant $method --method $method; done
fastvrf compare "${runs[@]}" --way 5 --way 20 --episodes 300
fastvrf eval runs/variants/cell --samples 10 --episodes 300
