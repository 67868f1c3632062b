#!/usr/bin/env bash
# Detect in every video under a directory with find and xargs, then list the people in each with jq.
# Usage: detect-all.sh DIR OUTDIR [JOBS]
# Exit status: 0, or 123 if a file failed. `fgbr batch` does the same job faster.
set -uo pipefail

(($# >= 2)) || { sed -n 's/^# Usage/Usage/p' "$0" >&2; exit 2; }
mkdir -p -- "$2" && out=$(cd -- "$2" && pwd) && cd -- "$1" || exit 1
export out

detect_one() {
    local result=$out/$1.json
    # An output appears whole, so one that says it is complete needs no second run.
    if ! [[ -f $result ]] || ! jq -e .summary.complete "$result" >/dev/null; then
        mkdir -p "$(dirname "$result")"
        fgbr detect "$1" -o "$result" --threads 1 --force --quiet
        case $? in
            0 | 3) ;; # 3: done, and the unreadable segments are in .summary.gaps
            130) return 255 ;; # Ctrl-C: this status stops xargs
            *) return 1 ;;
        esac
    fi
    jq -r '[.source.path, .summary.frames,
            ([.frames[].detections[] | select(.label == "person") | .track | values] | unique | length)]
           | @tsv' "$result"
}
export -f detect_one

find . -type f \( -iname '*.mp4' -o -iname '*.mkv' -o -iname '*.avi' \) ! -path '*/.*' -print0 |
    xargs -0 -r -n 1 -P "${3:-2}" bash -c 'detect_one "$1"' detect-all
