// The few settings that matter in a repository's own config file, which may be a stored one that git cannot read.

const SECTION = /^\s*\[([^\]]*)\]/
const SETTING = /^\s*(?:\[[^\]]*\]\s*)?([\w-]+)\s*(?:=\s*"?([^"#;]*))?/

/** Each line of a config file, with the setting that it makes, named as in `core.bare`. */
function* linesOf(config: string): Generator<{ line: string; key: string | undefined; value: string }> {
  let section = ''
  for (const line of config.split('\n')) {
    section = SECTION.exec(line)?.[1] ?? section
    const [, name, value = 'true'] = SETTING.exec(line) ?? []
    yield { line, key: name && `${section}.${name}`.toLowerCase(), value: value.trim() }
  }
}

export const settingIn = (config: string, key: string): string | undefined =>
  [...linesOf(config)].findLast((each) => each.key === key)?.value

export const withoutSettings = (config: string, keys: readonly string[]): string =>
  Array.from(linesOf(config), ({ line, key = '' }) => (keys.includes(key) ? (SECTION.exec(line)?.[0] ?? []) : line))
    .flat()
    .join('\n')

export const isTrue = (value: string) => /^(true|yes|on|0*[1-9]\d*)$/i.test(value)
