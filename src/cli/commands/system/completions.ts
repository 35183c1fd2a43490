import { SYNTH_MODELS } from "../../../synth/synth.ts";
import { command, type Defined, type Described } from "../../command.ts";
import { UsageError } from "../../flags.ts";

type All = Described[];

const spelling = (name: string): string => (name.length === 1 ? `-${name}` : `--${name}`);
const choicesOf = (hint: string | undefined): string | undefined =>
  hint?.includes("|") ? hint.replaceAll("|", " ") : undefined;
const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
const MODELS = "waste list 2>/dev/null | cut -d' ' -f1";

/** The first argument of the commands that take no stored model there. */
const firstWords = (): Record<string, readonly string[]> => ({
  completions: Object.keys(SHELLS),
  synth: SYNTH_MODELS,
  pull: ["k3", "kimi-linear"],
  convert: [],
});

/** What bash and zsh both run: it sets `found` from `cmd`, `prev` and `cur`. */
function candidates(all: All): string {
  const cases = all.flatMap(({ name, flags }) => [
    ...flags.flatMap((flag) => (flag.hint ? [[`${name}:${spelling(flag.name)}:*`, choicesOf(flag.hint) ?? ""]] : [])),
    [`${name}:*:-*`, [...flags.map((flag) => spelling(flag.name)), "--help"].join(" ")],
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
  COMPREPLY=($(compgen -W "$found" -- "$cur"))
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
            (flag) =>
              `${after} ${flag.name.length === 1 ? "-s" : "-l"} ${flag.name}${value(flag.hint)} -d ${quoted(flag.description)}`,
          ),
        ];
      })
      .join("\n"),
};

export default (describeAll: () => Promise<All>): Defined =>
  command({
    name: "completions",
    description: "Print the script that completes waste's commands in a shell",
    args: { shell: Object.keys(SHELLS).join(", ") },
    uses: [],
    examples: [
      "completions bash > ~/.local/share/bash-completion/completions/waste",
      "completions fish > ~/.config/fish/completions/waste.fish",
    ],

    async run([shell], _values, out) {
      if (!Object.hasOwn(SHELLS, shell))
        throw new UsageError(`there are completions for ${Object.keys(SHELLS).join(", ")}, not ${shell}`);
      out.line(SHELLS[shell](await describeAll()));
    },
  });
