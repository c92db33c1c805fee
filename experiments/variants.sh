#!/usr/bin/env bash
# MetaVRF's variants and its rivals on Omniglot, each on the same 40,000 training images.
set -euo pipefail

runs=()
variant() {
  runs+=("runs/variants/$1")
  fastvrf train omniglot --resume --out "runs/variants/$1" --steps 500 --no-validate "${@:2}"
}
variant cell --bases 512
variant seed-1 --bases 512 --seed 1
variant no-lstm --bases 512 --context none
variant bilstm --bases 512 --context bilstm
variant attention --bases 512 --prior attention
variant fixed-512 --bases 512 --no-infer
variant fixed-2048 --bases 2048 --no-infer
variant focus --bases 512 --focus
variant exact
for method in protonet r2d2 maml; do variant $method --method $method; done
fastvrf compare "${runs[@]}" --way 5 --way 20 --episodes 500
fastvrf eval runs/variants/cell --samples 10 --episodes 500
