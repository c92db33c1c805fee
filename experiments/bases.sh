#!/usr/bin/env bash
# Do inferred bases need fewer features than fixed ones? One model for each kind and D: Fig. 4.
set -euo pipefail

runs=() labels=()
kind() {
  for bases in 16 64 256; do
    runs+=("runs/bases/$1-$bases") labels+=(--label "$2")
    fastvrf train omniglot --resume --out "runs/bases/$1-$bases" --bases $bases --no-resample \
      --backbone conv4-256 --bf16 --way 10 --queries 3 --steps 400 \
      --no-validate "${@:3}"
  done
}
kind fixed "fixed features" --no-infer
kind diagonal "the paper's MetaVRF" --context cell
kind focus "MetaVRF with --focus" --context cell --focus
fastvrf compare "${runs[@]}" --way 5 --way 20 --shot 1
fastvrf plot bases "${runs[@]}" "${labels[@]}" --way 5 --shot 1 --out docs/figures/bases.png
