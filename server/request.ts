import type { Context, MiddlewareHandler } from 'hono'
import { UsageError } from '../index.js'
import { checkOptions, isObject, type Rules } from '../options.js'
import { HttpError } from './responses.js'
import { DEFAULT_BODY_BYTES } from './settings.js'
import { checkIntegers } from './text.js'

export const invalid = (message: string, cause?: unknown) => new UsageError('invalid_argument', message, { cause })

/**
 * Refuses any other name in a query, and a second value unless the name ends in `...`. A misspelt `to` that was passed
 * over would give another moment's answer.
 */
export const takes =
  (...names: string[]): MiddlewareHandler =>
  (c, next) => {
    for (const [name, { length }] of Object.entries(c.req.queries())) {
      const rule = names.find((known) => known.replace('...', '') === name)
      const all = names.join(', ') || 'nothing'
      if (!rule) throw invalid(`${JSON.stringify(name)} is not in this route's query, which takes ${all}.`)
      if (length > 1 && rule === name) throw invalid(`Give ${name} only once.`)
    }
    return next()
  }

export function wholeNumber(name: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined
  if (/^\d{1,15}$/.test(text)) return Number(text)
  throw invalid(`${name} must be a whole number, not ${JSON.stringify(text)}.`)
}

export const numberIn = (c: Context, name: string) => wholeNumber(name, c.req.query(name))

export function flagIn(c: Context, name: string): boolean {
  const text = c.req.query(name) ?? 'false'
  if (['', 'true', 'false'].includes(text)) return text !== 'false'
  throw invalid(`${name} must be true or false, not ${JSON.stringify(text)}.`)
}

export function textIn(c: Context, name: string): string {
  const text = c.req.query(name)
  if (text) return text
  throw invalid(`Add ${name} to the query.`)
}

/** A name that is not UTF-8 has no form in a URL, so a path may also come as a JSON string, quotes and all. */
export function unquote(path: string): string {
  try {
    return path.startsWith('"') ? (JSON.parse(path) as string) : path
  } catch (cause) {
    throw invalid('A path that begins with a quote must be a JSON string.', cause)
  }
}

const MAX_PAGE = 1000

export function limitIn(c: Context, byDefault = MAX_PAGE): number {
  const limit = numberIn(c, 'limit') ?? byDefault
  if (limit >= 1 && limit <= MAX_PAGE) return limit
  throw invalid(`limit must be from 1 to ${MAX_PAGE}. Get more with after.`)
}

/** The page of a list that the query asks for, and the `after` of the next one. */
export function pageOf<T>(c: Context, all: readonly T[]): [page: T[], next: number | undefined] {
  const start = numberIn(c, 'after') ?? 0
  const end = start + limitIn(c)
  return [all.slice(start, end), end < all.length ? end : undefined]
}

async function readBody({ body, headers }: Request, maxBytes: number): Promise<Buffer> {
  const tooLarge = () =>
    new HttpError('body_too_large', `The body is over ${maxBytes} bytes. Put large inputs in a snapshot instead.`)
  if (Number(headers.get('content-length')) > maxBytes) throw tooLarge()
  const pieces: Uint8Array[] = []
  let size = 0
  try {
    // Cancelling the body would cut the connection before the refusal is sent.
    for await (const piece of body?.values({ preventCancel: true }) ?? []) {
      if ((size += (piece as Uint8Array).length) > maxBytes) break
      pieces.push(piece as Uint8Array)
    }
  } catch (cause) {
    throw invalid('The body was cut short. Send it again.', cause)
  }
  if (size > maxBytes) throw tooLarge()
  return Buffer.concat(pieces)
}

/** Parsing `[{},{},…]` takes twenty times its size in memory, so a body gets one object per 32 bytes of its limit. */
const BYTES_PER_OBJECT = 32
const [QUOTE, BACKSLASH, BRACE, BRACKET] = Buffer.from('"\\{[')

function checkObjectCount(json: Buffer, maxBytes: number): void {
  const most = Math.floor(Math.max(maxBytes, DEFAULT_BODY_BYTES) / BYTES_PER_OBJECT)
  let [objects, isInString] = [0, false]
  for (let at = 0; at < json.length && objects <= most; at++) {
    const byte = json[at]
    if (byte === BACKSLASH) at++
    else if (byte === QUOTE) isInString = !isInString
    else if (!isInString && (byte === BRACE || byte === BRACKET)) objects++
  }
  if (objects <= most) return
  throw new HttpError(
    'body_too_large',
    `The body has over ${most} objects and arrays. Put large inputs in a snapshot instead.`,
  )
}

/** A JSON object with only these fields: a misspelt `key` that was passed over would run a turn twice. */
export async function bodyOf<Body extends object>(c: Context, maxBytes: number, rules: Rules<Body>): Promise<Body> {
  const bytes = await readBody(c.req.raw, maxBytes)
  checkObjectCount(bytes, maxBytes)
  const expected = `The body must be a JSON object, with ${Object.keys(rules).join(', ')}.`
  let body: Body
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes).trim() || '{}'
    body = JSON.parse(text) as typeof body
    checkIntegers(text)
  } catch (cause) {
    throw invalid(`${expected} ${(cause as Error).message}.`, cause)
  }
  if (!isObject(body)) throw invalid(expected)
  return checkOptions<Body>('This route', body, rules)
}
