#!/usr/bin/env bash
# MetaVRF and two rivals at each shot, the best that can be done, MetaVRF's variants, and Fig. 3.
set -euo pipefail

for shot in 3 5 10; do
  fastvrf train sine --resume --out runs/sine/metavrf-$shot --shot $shot
  fastvrf train sine --resume --out runs/sine/maml-$shot --shot $shot --minutes 2.5 --method maml
  fastvrf train sine --resume --out runs/sine/r2d2-$shot --shot $shot --method r2d2
  fastvrf compare runs/sine/{metavrf,r2d2,maml}-$shot --episodes 10000
done
fastvrf train sine --resume --out runs/sine/paper --preset paper
fastvrf eval runs/sine/paper --episodes 10000
fastvrf plot fits runs/sine/{metavrf,r2d2}-{3,5,10} --label={MetaVRF,R2-D2}{,,} --out docs/figures/sines.png
python experiments/sine_limits.py

variant() { fastvrf train sine --resume --steps 1500 --out "runs/sine-variants/$1" "${@:2}"; }
variant default
variant seed-1 --seed 1
variant one --spectra 1
variant cell --context cell
variant blind --no-see-targets
variant fixed --no-infer --no-see-targets
variant r2d2 --method r2d2
fastvrf compare runs/sine-variants/{default,seed-1,one,cell,blind,fixed,r2d2} --episodes 10000
