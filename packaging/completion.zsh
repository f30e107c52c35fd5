#compdef kerf
# Completes kerf's commands and flags, which it reads from the program's help. All else is a file's name.
local -a choices
if ((CURRENT == 2)); then
    choices=(${(f)"$($words[1] --help | sed -n 's/^  \([a-z]\+\)  *\(.*\)/\1:\2/p')"})
    _describe command choices
elif [[ $PREFIX == -* ]]; then
    choices=(--help ${(f)"$($words[1] help $words[2] 2>/dev/null | sed -n 's/^  [-a-z, ]\{4\}\(--[a-z-]\+\).*/\1/p')"})
    compadd -a choices
else
    _files
fi
