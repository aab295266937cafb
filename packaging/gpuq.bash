# shellcheck shell=bash
# Completion for gpuq and gpuqd. Verbs and flags are read from the programs' own help.

_gpuq_flags() {
    "$@" --help 2>/dev/null | grep -E '^ +-' | grep -oE -- '--[a-z][a-z-]*'
}

_gpuq_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_gpuq() {
    local program=${1/#\~/$HOME} word=$2 verb=${COMP_WORDS[1]}

    COMPREPLY=()
    if ((COMP_CWORD == 1)) || [[ $verb == help ]]; then
        _gpuq_offer "$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z]*\) .*/\1/p')" "$word"
    elif [[ $word == -* ]]; then
        _gpuq_offer "$(_gpuq_flags "$program" "$verb")" "$word"
    elif [[ $3 == reduce ]]; then
        _gpuq_offer "sum min max argmin argmax norm dot" "$word"
    fi
}

_gpuqd() {
    COMPREPLY=()
    if [[ $3 == --isolation ]]; then
        _gpuq_offer "process thread" "$2"
    elif [[ $2 == -* ]]; then
        _gpuq_offer "$(_gpuq_flags "${1/#\~/$HOME}")" "$2"
    fi
}

complete -o default -F _gpuq gpuq
complete -o default -F _gpuqd gpuqd
