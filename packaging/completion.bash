# shellcheck shell=bash
# Completion for rankbench. Commands, flags and their choices come from --help, so they are those of the binary.

_rankbench() {
  local program=${1/#\~/$HOME} word=$2 previous=$3 choices
  # Bash splits --flag=value into three words.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  if ((COMP_CWORD == 1)); then
    choices="--help --version $("$program" --help 2>/dev/null | sed -nE 's/^  ([a-z]+)  .*/\1/p')"
  else
    # A line for each flag: its name, and the name of its value if it takes one.
    local flags flag value
    flags=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -nE 's/^  (-. \[ )?(--[a-z_-]+)( \])?( [^ ]+)?.*/\2\4/p')
    while read -r flag value; do
      if [[ $word == -* ]]; then
        choices+=" $flag"
      elif [[ $flag == "$previous" && $value == *'|'* ]]; then
        choices=$(tr '|' '\n' <<<"$value" | grep -E '^[a-z0-9-]+$')
      fi
    done <<<"$flags"
  fi
  mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
}

complete -o default -F _rankbench rankbench
