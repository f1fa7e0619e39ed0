import * as errors from '../errors.js'

/** What is kept of something thrown. `fields` are its own plain properties, such as `code` or `status`. */
export interface StoredError {
  readonly name: string
  readonly message: string
  readonly kind?: string
  readonly stack?: string
  readonly fields?: Readonly<Record<string, string | number | boolean | null>>
  readonly cause?: StoredError
  /** Those of an `AggregateError`. */
  readonly errors?: readonly StoredError[]
}

const MAX_CAUSES = 8
const MAX_AGGREGATED = 100
const MAX_TEXT = 1024 * 1024
const BUILT_IN = { Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError }
const KEPT_APART = ['name', 'message', 'kind', 'stack', 'cause']

const isField = (value: unknown) => value === null || ['string', 'number', 'boolean'].includes(typeof value)

function describe(thrown: unknown): string {
  try {
    return typeof thrown === 'object' ? JSON.stringify(thrown) : String(thrown as string)
  } catch {
    return 'Something was thrown that cannot be shown.'
  }
}

/** `mask` is given every text, to hide secrets. */
export function storeError(thrown: unknown, mask = (text: string) => text, depth = 0): StoredError {
  const keep = (text: string) => mask(text).slice(0, MAX_TEXT)
  const error = Object(thrown) as Record<string, unknown>
  const fields = Object.entries(typeof thrown === 'object' ? error : {})
    .filter(([key, value]) => isField(value) && !KEPT_APART.includes(key))
    .map(([key, value]) => [mask(key), typeof value === 'string' ? keep(value) : value])
  // Members keep two causes each, and no members of their own.
  const hasMembers = thrown instanceof AggregateError && Array.isArray(thrown.errors) && depth < MAX_CAUSES - 2
  const members = hasMembers && (thrown.errors as unknown[]).slice(0, MAX_AGGREGATED)
  return {
    name: typeof error.name === 'string' ? mask(error.name) : 'Error',
    message: keep(typeof error.message === 'string' ? error.message : describe(thrown)),
    ...(typeof error.kind === 'string' && { kind: error.kind }),
    ...(typeof error.stack === 'string' && { stack: keep(error.stack) }),
    ...(fields.length > 0 && { fields: Object.fromEntries(fields) }),
    ...(error.cause !== undefined && depth < MAX_CAUSES && { cause: storeError(error.cause, mask, depth + 1) }),
    ...(members && { errors: members.map((member) => storeError(member, mask, MAX_CAUSES - 2)) }),
  }
}

/** Built-in errors and Belay's come back as their own class. Others come back as `Error`, with their `name`. */
export function reviveError({ name, message, kind, stack, fields, cause, errors: members }: StoredError): Error {
  const options = cause && { cause: reviveError(cause) }
  const Own = (errors as Record<string, unknown>)[name] as typeof errors.BelayError | undefined
  const isOurs = kind !== undefined && Own?.prototype instanceof errors.BelayError
  const BuiltIn = Object.hasOwn(BUILT_IN, name) ? BUILT_IN[name as keyof typeof BUILT_IN] : Error
  const builtIn = () =>
    members ? new AggregateError(members.map(reviveError), message, options) : new BuiltIn(message, options)
  const error = isOurs && Own ? new Own(kind, message, options) : builtIn()
  if (error.name !== name) Object.defineProperty(error, 'name', { value: name, writable: true, configurable: true })
  return Object.assign(error, fields, kind !== undefined && { kind }, { stack })
}
