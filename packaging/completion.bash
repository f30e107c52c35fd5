# Completes kerf's commands, flags and choices, which it reads from the program's help. All else is a file's name.
_kerf() {
    local typed=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} words=""
    if ((COMP_CWORD == 1)); then
        words=$("$1" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p')
    elif [[ $typed == -* ]]; then
        words="--help $("$1" help "${COMP_WORDS[1]}" 2>/dev/null | sed -n 's/^  [-a-z, ]\{4\}\(--[a-z-]\+\).*/\1/p')"
    elif [[ $before =~ ^--[a-z-]+$ ]]; then
        words=$("$1" help "${COMP_WORDS[1]}" 2>/dev/null | sed -n "s/^  .\{4\}$before \([^ ]*|[^ ]*\).*/\1/p" |
            tr '|' '\n' | grep -v '^[A-Z]')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$typed")
}
complete -o default -F _kerf kerf
