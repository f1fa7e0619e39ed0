import { unescape } from 'node:querystring'
import { isDeepStrictEqual } from 'node:util'
import { reviveError, storeError } from '../../events/stored-error.js'
import { nameFromBytes, nameToBytes } from '../../workspace/index.js'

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

/** A secret as it is, and as it appears in JSON and in each part of a URL, which all encode different characters. */
function formsOf(secret: string): string[] {
  if (/^[\w.-]*$/.test(secret)) return [secret]
  const url = Object.assign(new URL('http://host'), {
    password: secret,
    pathname: `/${secret}`,
    search: `?${secret}`,
    hash: `#${secret}`,
  })
  const whole = Buffer.from(secret).toString()
  const encoded = [
    url.password,
    ...[url.pathname, url.search, url.hash, new URLSearchParams({ '': secret }).toString()].map((part) =>
      part.slice(1),
    ),
    encodeURIComponent(whole),
    encodeURI(whole),
    JSON.stringify(secret).slice(1, -1),
  ]
  // A URL drops some characters, and what is left may be an ordinary word.
  return [
    secret,
    ...encoded.filter(({ length }) => length >= secret.length),
    ...[unescape(secret)].filter(({ length }) => length >= SHORTEST_GUESS),
  ]
}

/** Hides known secrets in what is about to be recorded. */
export class Masker {
  /** Every form of every secret, longest first. */
  private readonly secrets: string[]
  private readonly pattern: RegExp | undefined

  constructor(readonly given: readonly string[]) {
    this.secrets = [...new Set(given.filter(Boolean).flatMap(formsOf))].sort((a, b) => b.length - a.length)
    const escaped = this.secrets.map((secret) => secret.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'))
    this.pattern = escaped.length > 0 ? new RegExp(escaped.join('|'), 'g') : undefined
  }

  and(secrets: readonly string[]): Masker {
    return secrets.length > 0 ? new Masker([...this.given, ...secrets]) : this
  }

  readonly text = (text: string): string => (this.pattern ? text.replace(this.pattern, MASK) : text)

  /** Masks all the text in a copied value, which it may change in place. */
  value(value: unknown): unknown {
    if (typeof value === 'string') return this.text(value)
    if (!this.pattern || typeof value !== 'object' || value === null) return value
    if (Array.isArray(value)) return value.map((item) => this.value(item))
    if (value instanceof Set) return new Set(this.value([...value]) as unknown[])
    if (value instanceof Map) return this.entries(value)
    if (value instanceof URL) return this.url(value, this.pattern)
    if (value instanceof RegExp) return this.regExp(value)
    if (value instanceof Error) return reviveError(storeError(value, this.text))
    if (value instanceof ArrayBuffer) return new Uint8Array(this.bytes(Buffer.from(value))).buffer
    if (Buffer.isBuffer(value)) return this.bytes(value)
    if (value instanceof Uint8Array) return new Uint8Array(this.bytes(Buffer.from(value)))
    if (value instanceof Date || ArrayBuffer.isView(value)) return value
    return Object.fromEntries(this.entries(Object.entries(value)))
  }

  /** Keys that differ only in their secrets are numbered, so that no entry is lost. */
  private entries<Key>(entries: Iterable<[Key, unknown]>): Map<Key, unknown> {
    const masked = new Map<Key, unknown>()
    for (const [given, item] of entries) {
      const key = this.value(given) as Key
      masked.set(masked.has(key) ? (`${String(key)} ${masked.size + 1}` as Key) : key, this.value(item))
    }
    return masked
  }

  /** A URL has its host in lower case. One that a mask would spoil becomes text. */
  private url({ href }: URL, pattern: RegExp) {
    const masked = href.replace(new RegExp(pattern, 'gi'), MASK)
    return URL.canParse(masked) ? new URL(masked) : masked
  }

  /** One that holds a secret becomes text, because a mask in it would match something else. */
  private regExp(regExp: RegExp) {
    const texts = [String(regExp), String(regExp).replace(/\\(\W)/g, '$1')]
    const telling = texts.findLast((text) => this.text(text) !== text)
    return telling === undefined ? regExp : this.text(telling)
  }

  private bytes(bytes: Buffer): Buffer {
    return this.secrets.some((secret) => bytes.includes(secret)) ? nameToBytes(this.text(nameFromBytes(bytes))) : bytes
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

type Rig = { readonly secrets?: readonly string[] }

const latest = new WeakMap<Rig, { masker: Masker; at: number }>()

/** For the rig's secrets, and those that the environment has now. */
export function maskerFor(rig: Rig): Masker {
  const secrets = [...(rig.secrets ?? []), ...secretsIn(process.env)]
  const earlier = latest.get(rig)?.masker
  const masker = earlier && isDeepStrictEqual(earlier.given, secrets) ? earlier : new Masker(secrets)
  latest.set(rig, { masker, at: performance.now() })
  return masker
}

/** For what every step records. Reading the environment takes longer than a step, so it may be a second old. */
export function recentMaskerFor(rig: Rig): Masker {
  const earlier = latest.get(rig)
  return earlier && performance.now() - earlier.at < 1000 ? earlier.masker : maskerFor(rig)
}
