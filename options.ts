import { UsageError } from './errors.js'

// Checks what callers pass. A misspelt `once` or `key` that was passed over would run something twice, so unknown names
// are refused. This is not a schema library, because importing one takes longer than a whole `belay ls`.

export interface Rule<T> {
  /** Completes "needs … as its timeout". */
  readonly expects: string
  readonly fits: (value: unknown) => value is T
  /** For a value that is itself an object of options. */
  readonly fields?: AnyRules | undefined
  readonly isRequired?: boolean
}

type AnyRules = Readonly<Record<string, Rule<unknown>>>

/** One rule for each property of a type, so that an option without a rule does not compile. */
export type Rules<T> = {
  readonly [K in keyof Required<T>]: undefined extends T[K] ? Rule<T[K]> : Rule<T[K]> & { readonly isRequired: true }
}

export const rule = <T>(expects: string, fits: (value: unknown) => boolean): Rule<T> => ({
  expects,
  fits: fits as Rule<T>['fits'],
})

export const isObject = (value: unknown): value is Record<string, unknown> =>
  Object.prototype.toString.call(value) === '[object Object]'

/** Not an instance of a class. */
export const isPlainObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value))

const isString = (value: unknown) => typeof value === 'string'

const atLeast = (least: number, what = 'a number') =>
  rule<number>(`${what}, ${least} or more,`, (value) => typeof value === 'number' && value >= least)

export const is = {
  anything: rule<never>('anything', () => true),
  boolean: rule<boolean>('true or false', (value) => typeof value === 'boolean'),
  string: rule<string>('a string', isString),
  filledString: rule<string>('a string that is not empty', (value) => isString(value) && value !== ''),
  strings: rule<readonly string[]>('a list of strings', (value) => Array.isArray(value) && value.every(isString)),
  labels: rule<Record<string, string>>(
    'an object of strings',
    (value) => isObject(value) && Object.values(value).every(isString),
  ),
  function: rule<never>('a function', (value) => typeof value === 'function'),
  observer: rule<never>('a function or an observer', (value) => typeof value === 'function' || isObject(value)),
  signal: rule<AbortSignal>('an AbortSignal', (value) => value instanceof AbortSignal),
  version: rule<string | number>(
    'a string or number',
    (value) => isString(value) || (typeof value === 'number' && !Number.isNaN(value)),
  ),
  atLeast,
  /** An object that is known by one of its methods. */
  having: <T>(method: keyof T, expects: string) =>
    rule<T>(expects, (value) => typeof Object(value)[method] === 'function'),
  duration: atLeast(0, 'a number of milliseconds'),
  positive: rule<number>('a positive number', (value) => typeof value === 'number' && value > 0),
  whole: (least = 0) =>
    rule<number>(
      `a whole number from ${least} up`,
      (value) => Number.isSafeInteger(value) && (value as number) >= least,
    ),
  oneOf: <const T>(...choices: T[]) =>
    rule<T>(choices.join(', ').replace(/, (?!.*,)/, ' or '), (value) => choices.includes(value as T)),
  either: <A, B>(a: Rule<A>, b: Rule<B>): Rule<A | B> => ({
    ...rule(`${a.expects} or ${b.expects}`, (value) => a.fits(value) || b.fits(value)),
    fields: a.fields ?? b.fields,
  }),
  object: <T>(fields: Rules<T>): Rule<T> => ({
    ...rule(`{ ${Object.keys(fields).join(', ')} }`, isObject),
    fields: fields as AnyRules,
  }),
  required: <T>(given: Rule<T>) => ({ ...given, isRequired: true as const }),
}

/** How many characters must be added, removed or changed to make one text of the other. */
function distance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, j) => j)
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1]
    for (let j = 0; j < b.length; j++) {
      const changed = (row[j] as number) + Number(a[i] !== b[j])
      next.push(Math.min(changed, (row[j + 1] as number) + 1, (next[j] as number) + 1))
    }
    row = next
  }
  return row[b.length] as number
}

function unknownName(subject: string, path: string, given: string, known: string[]): UsageError {
  const name = given.slice(0, 100)
  const away = (other: string) => distance(name.toLowerCase(), other.toLowerCase())
  const [nearest = ''] = known.toSorted((a, b) => away(a) - away(b))
  const guess = away(nearest) <= Math.max(2, nearest.length / 2) ? ` Did you mean "${path}${nearest}"?` : ''
  const message = `${subject} does not take ${JSON.stringify(path + name)}.${guess} It takes ${known.map((each) => path + each).join(', ')}.`
  return new UsageError('invalid_argument', message)
}

/** Text is not repeated, because it may be a password. */
function describe(value: unknown): string {
  if (value === null || ['undefined', 'number', 'boolean'].includes(typeof value)) return String(value)
  return `this ${Array.isArray(value) ? 'list' : typeof value}`
}

/** Checks one argument or option. `subject` is what it was given to. */
export function checkValue(subject: string, name: string, value: unknown, { fits, expects, fields }: Rule<unknown>) {
  if (!fits(value))
    throw new UsageError('invalid_argument', `${subject} needs ${expects} as its ${name}, not ${describe(value)}.`)
  if (fields && isObject(value)) checkAll(subject, value, fields, `${name}.`)
}

/** Checks the properties that have rules, and lets others be. */
export function checkKnown<T>(subject: string, given: T, rules: Rules<NoInfer<T>>, path = ''): void {
  for (const name in rules) {
    const [value, each] = [given?.[name as keyof T], (rules as AnyRules)[name] as Rule<unknown>]
    if (value !== undefined || each.isRequired) checkValue(subject, path + name, value, each)
  }
}

function checkAll(subject: string, given: Record<string, unknown>, rules: AnyRules, path: string) {
  for (const name of Object.keys(given))
    if (!Object.hasOwn(rules, name)) throw unknownName(subject, path, name, Object.keys(rules))
  checkKnown(subject, given, rules, path)
}

/** Refuses unknown names, wrong values, and a bare value in place of options, as in `send(input, 'key')`. */
export function checkOptions<T extends object>(subject: string, given: T | undefined, rules: Rules<NoInfer<T>>): T {
  const options = given === undefined ? {} : given
  if (!isObject(options))
    throw new UsageError('invalid_argument', `The options of ${subject} must be an object, as in { name: value }.`)
  checkAll(subject, options, rules as AnyRules, '')
  return options as T
}
