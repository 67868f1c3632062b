#!/usr/bin/env bash
# Train weights from the sources of weights/README.md. Run it again to resume.
#
#   benchmarks/rebuild_weights.sh SOURCES WORK VIDEO...
#
# SOURCES holds the repositories of prepare_datasets.py, as SOURCES/OWNER/NAME. A step whose output
# exists is skipped. The outputs are WORK/stages.fgbr (both stages, from ImageNet weights),
# WORK/unpruned.fgbr (with the classifier) and WORK/general.fgbr. Label files in WORK/stills, such
# as PASCAL VOC's, are added to the data of the first step.
#
# For a trial run, set STAGE_STEPS, CLASSIFIER_STEPS, PRUNING_STEPS and MAX_IMAGES (of each dataset).
set -euo pipefail
shopt -s nullglob
if (($# < 3)); then
    echo "Usage: $0 SOURCES WORK VIDEO..." >&2
    exit 2
fi
sources=$1 work=$2 benchmarks=$(dirname "$0")
shift 2
data=$work/data recipe=$benchmarks/weights_recipe.toml

if [ ! -e "$data/complete" ]; then
    python "$benchmarks/prepare_datasets.py" "$sources" "$data" ${MAX_IMAGES:+--max-images "$MAX_IMAGES"}
    touch "$data/complete"
fi

if [ ! -e "$work/unpruned.fgbr" ]; then
    if [ ! -e "$work/stages.fgbr" ]; then
        fgbr label "$@" -o "$work/clips" --quick --interval 0.5
        fgbr train "$work/clips" "$data/stages/detrac" "$data"/stages/coco-*.json "$work"/stills/* \
            --recipe "$recipe" --steps "${STAGE_STEPS:-45000}" -o "$work/stages.fgbr"
    fi
    fgbr train "$data"/train/*.json --classifier --weights "$work/stages.fgbr" \
        --recipe "$recipe" --steps "${CLASSIFIER_STEPS:-1960}" -o "$work/unpruned.fgbr"
fi

if [ ! -e "$work/general.fgbr" ]; then
    fgbr label "$@" -o "$work/pruning-clips" --weights "$work/unpruned.fgbr" --interval 1
    fgbr train "$work/pruning-clips" "$data/stages" --weights "$work/unpruned.fgbr" \
        --recipe "$benchmarks/pruning_recipe.toml" --steps "${PRUNING_STEPS:-4536}" \
        -o "$work/general.fgbr"
fi
