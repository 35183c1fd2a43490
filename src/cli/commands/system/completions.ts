import { SYNTH_MODELS } from "../../../synth/synth.ts";
import { type Command, command, flagsOf } from "../../command.ts";
import { type Flag, spellingOf, UsageError } from "../../flags.ts";

type All = { name: string; description: string; flags: [string, Flag<unknown>][] }[];

const choicesOf = (hint: string | undefined): string | undefined =>
  hint?.includes("|") ? hint.replaceAll("|", " ") : undefined;
const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
const MODELS = "waste list --store 2>/dev/null | cut -d' ' -f1";

/** The completions of the first argument, for the commands where that is not a stored model. */
const firstWords = (): Record<string, readonly string[]> => ({
  completions: Object.keys(SHELLS),
  synth: SYNTH_MODELS,
  pull: ["k3", "kimi-linear"],
  convert: [],
  add: [],
});

/** The script that bash and zsh share, which sets `found` from `cmd`, `prev` and `cur`. */
function candidates(all: All): string {
  const cases = all.flatMap(({ name, flags }) => [
    ...flags.flatMap(([flag, { hint }]) => (hint ? [[`${name}:${spellingOf(flag)}:*`, choicesOf(hint) ?? ""]] : [])),
    [`${name}:*:-*`, [...flags.map(([flag]) => spellingOf(flag)), "--help"].join(" ")],
  ]);
  for (const [name, words] of Object.entries(firstWords()))
    cases.push([`${name}:${name}:*`, words.join(" ")], [`${name}:*`, ""]);
  return `  case "$cmd:$prev:$cur" in
    :*) found=${quoted(all.map(({ name }) => name).join(" "))} ;;
${cases.map(([pattern, words]) => `    ${pattern}) found=${quoted(words)} ;;`).join("\n")}
    *) found=$(${MODELS}) ;;
  esac`;
}

const SHELLS: Record<string, (all: All) => string> = {
  bash: (all) => `_waste() {
  local cmd="" prev="\${COMP_WORDS[COMP_CWORD-1]}" cur="\${COMP_WORDS[COMP_CWORD]}" found
  [ "$COMP_CWORD" -gt 1 ] && cmd="\${COMP_WORDS[1]}"
  [ "$prev" = = ] && prev="\${COMP_WORDS[COMP_CWORD-2]}"
  [ "$cur" = = ] && cur=""
${candidates(all)}
  # Bash breaks a word at the colon before a tag, and replaces only what follows it.
  local word="\${COMP_LINE:0:COMP_POINT}" before=""
  word="\${word##* }"
  [[ $word == *:* && $COMP_WORDBREAKS == *:* ]] && cur="$word" before="\${word%:*}:"
  COMPREPLY=($(compgen -W "$found" -- "$cur"))
  COMPREPLY=("\${COMPREPLY[@]#"$before"}")
}
complete -o default -F _waste waste`,

  zsh: (all) => `#compdef waste
_waste() {
  local cmd="" prev="\${words[CURRENT-1]}" cur="\${words[CURRENT]}" found
  (( CURRENT > 2 )) && cmd="\${words[2]}"
  [[ $cur == --*=* ]] && { prev="\${cur%%=*}" cur="\${cur#*=}"; compset -P 1 '*='; }
${candidates(all)}
  compadd -- \${=found} || _files
}
compdef _waste waste`,

  fish: (all) =>
    all
      .flatMap(({ name, description, flags }) => {
        const after = `complete -c waste -n '__fish_seen_subcommand_from ${name}'`;
        const value = (hint: string | undefined): string =>
          choicesOf(hint) ? ` -x -a '${choicesOf(hint)}'` : hint ? " -r" : "";
        return [
          `complete -c waste -n __fish_use_subcommand -f -a ${name} -d ${quoted(description)}`,
          `${after} -a "${firstWords()[name]?.join(" ") ?? `(${MODELS})`}"`,
          ...flags.map(
            ([flag, { hint, description: help }]) =>
              `${after} ${flag.length === 1 ? "-s" : "-l"} ${flag}${value(hint)} -d ${quoted(help)}`,
          ),
        ];
      })
      .join("\n"),
};

/** The registry is passed in, since importing it would make a cycle. */
export default (registry: Record<string, () => Promise<{ default: Command }>>): Command =>
  command({
    description: "Print the script that completes waste's commands in a shell",
    args: { shell: Object.keys(SHELLS).join(", ") },
    examples: [
      "completions bash > ~/.local/share/bash-completion/completions/waste",
      "completions fish > ~/.config/fish/completions/waste.fish",
    ],

    async run([shell], _values, out) {
      if (!Object.hasOwn(SHELLS, shell))
        throw new UsageError(`there are completions for ${Object.keys(SHELLS).join(", ")}, not ${shell}`);
      const all: All = [];
      for (const [name, load] of Object.entries(registry)) {
        const spec = (await load()).default;
        all.push({ name, description: spec.description, flags: Object.entries(flagsOf(spec)) });
      }
      out.line(SHELLS[shell](all));
    },
  });
