export const MASK = '[masked]'
/** Shorter values, such as `true` in `USE_TOKEN=true`, would mask ordinary words. */
const SHORTEST_GUESS = 6
const SECRET_NAME =
  /(secret|token|passw(or)?d|passphrase|credential|apikey)s?(_|$)|(^|_)(key|pass|pat|auth)(_(?!sock)|$)/i
/** As in `MAX_TOKENS=100000`. */
const COUNT = /tokens(_\w+)?=\d+$/i
const URL_PASSWORD = /:\/\/[^/:@\s]*:([^/@\s]+)@/

export type Environment = Readonly<Record<string, string | undefined>>

/** The values in an environment that look like secrets, by their variable's name or by their place in a URL. */
export const secretsIn = (env: Environment): string[] =>
  Object.entries(env)
    .map(([name, value = '']) =>
      SECRET_NAME.test(name) && !COUNT.test(`${name}=${value}`)
        ? String(value).trim()
        : (URL_PASSWORD.exec(value)?.[1] ?? ''),
    )
    .filter((value) => value.length >= SHORTEST_GUESS)

/** Whether a text is a masked one, with anything in place of each mask. */
function fits(text: string, masked: string): boolean {
  const [head = '', ...rest] = masked.split(MASK)
  const tail = rest.pop()
  if (tail === undefined || !text.startsWith(head)) return false
  let at = head.length
  for (const piece of rest) {
    const found = text.indexOf(piece, at)
    if (found < 0) return false
    at = found + piece.length
  }
  return text.endsWith(tail) && text.length - tail.length >= at
}

/** What counts as a secret can change between two runs of a turn, and with it what is masked in a step's name. */
export const isSameName = (a: string, b: string): boolean => a === b || fits(a, b) || fits(b, a)

/** Hides known secrets in what is about to be recorded. */
export class Masker {
  private readonly secrets: string[]
  private readonly pattern: RegExp | undefined

  constructor(secrets: readonly string[]) {
    this.secrets = secrets.filter(Boolean).sort((a, b) => b.length - a.length)
    const escaped = this.secrets.map((secret) => secret.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'))
    this.pattern = escaped.length > 0 ? new RegExp(escaped.join('|'), 'g') : undefined
  }

  and(secrets: readonly string[]): Masker {
    return secrets.length > 0 ? new Masker([...this.secrets, ...secrets]) : this
  }

  readonly text = (text: string): string => (this.pattern ? text.replace(this.pattern, MASK) : text)

  /** Masks, in place, the strings in a copied value. */
  value(value: unknown): unknown {
    if (typeof value === 'string') return this.text(value)
    if (!this.pattern || typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return value
    if (value instanceof Map) return new Map(this.value([...value]) as [unknown, unknown][])
    if (value instanceof Set) return new Set(this.value([...value]) as unknown[])
    const fields = value as Record<string, unknown>
    for (const key of Object.getOwnPropertyNames(fields)) fields[key] = this.value(fields[key])
    return fields
  }

  /** Masks text that comes in pieces, holding back an end that may be the start of a secret. */
  async *stream(pieces: AsyncIterable<string>): AsyncGenerator<string> {
    let held = ''
    for await (const piece of pieces) {
      const text = held + piece
      const cut = this.safeLength(text)
      held = text.slice(cut)
      if (cut > 0) yield this.text(text.slice(0, cut))
    }
    if (held) yield this.text(held)
  }

  private safeLength(text: string): number {
    if (!this.pattern) return text.length
    let cut = Math.max(0, text.length - (this.secrets[0]?.length ?? 0) + 1)
    while (cut < text.length && !this.secrets.some((secret) => secret.startsWith(text.slice(cut)))) cut++
    for (const { index, 0: found } of text.matchAll(this.pattern))
      if (index < cut && cut < index + found.length) return index
    return cut
  }
}

export const maskerFor = ({ secrets = [] }: { secrets?: readonly string[] }) =>
  new Masker([...secrets, ...secretsIn(process.env)])
