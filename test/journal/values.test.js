import { deepStrictEqual } from 'node:assert'
import { SessionError } from 'belay'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { copyValue, MAX_VALUE_BYTES, MAX_VALUE_DEPTH, packValue, unpackValue } from '#internal'

const stored = (value) => unpackValue(packValue(value))

test('any storable value comes back from the store as it went in', () => {
  const text = fc.oneof(
    fc.string({ unit: 'binary' }),
    fc.constantFrom('$', '__proto__', 'constructor', '\ud800', '\ufeffa', 'toJSON'),
  )
  const values = [
    text,
    fc.double(),
    fc.integer(),
    fc.maxSafeInteger(),
    fc.boolean(),
    fc.constantFrom(null, undefined, -0),
  ]
  const anything = fc.anything({
    key: text,
    values,
    withBigInt: true,
    withMap: true,
    withSet: true,
    withTypedArray: true,
  })
  fc.assert(
    fc.property(anything, (value) => {
      deepStrictEqual(stored(value), value)
      deepStrictEqual(copyValue(value), value)
    }),
    { seed: 20, numRuns: 3000 },
  )
})

test('dates, URLs, patterns, buffers and objects with very many keys survive', () => {
  const wide = Object.fromEntries(Array.from({ length: 70_000 }, (_, n) => [`k${n}`, n]))
  const value = [
    new Date(-1),
    new URL('https://example.com/é?a#b'),
    /a+/gi,
    Buffer.from('abc').subarray(1),
    new ArrayBuffer(3),
    wide,
    `\ufeff${'é'.repeat(99)}`,
  ]
  deepStrictEqual(stored(value), value)
})

test('an error keeps its class or name, its code and its cause', () => {
  class HttpError extends Error {
    name = 'HttpError'
    status = 429
  }
  const cause = Object.assign(new RangeError('inner'), { code: 'E_RANGE' })
  const [own, foreign] = stored([new SessionError('session_busy', 'busy'), new HttpError('outer', { cause })])
  assert.equal([own instanceof SessionError, own.kind], [true, 'session_busy'])
  assert.equal(
    [foreign.name, foreign.status, foreign.cause instanceof RangeError, foreign.cause.code],
    ['HttpError', 429, true, 'E_RANGE'],
  )
})

test('what would change silently is refused', () => {
  const circular = {}
  circular.self = [circular]
  for (const value of [
    circular,
    () => {},
    Symbol(),
    { [Symbol()]: 1 },
    Promise.resolve(),
    new WeakMap(),
    new (class List extends Array {})(),
  ]) {
    assert.throws(
      () => copyValue({ value }, 'value'),
      ({ kind, message }) => kind === 'unstorable_value' && message.includes('value.value'),
    )
  }
})

test('values are limited in depth and size', () => {
  const nested = (depth) => (depth === 0 ? 1 : [nested(depth - 1)])
  const isTooMuch = ({ kind }) => kind === 'limit_exceeded'
  // What is allowed can still be stored once Belay has wrapped it, as it does an item of the memory.
  deepStrictEqual(stored({ add: [copyValue(nested(MAX_VALUE_DEPTH), 'value')] }), { add: [nested(MAX_VALUE_DEPTH)] })
  assert.throws(() => copyValue(nested(MAX_VALUE_DEPTH + 1), 'value'), isTooMuch)
  const mebibyte = 'x'.repeat(2 ** 20)
  assert.is(copyValue(Array(MAX_VALUE_BYTES / 2 ** 20 - 1).fill(mebibyte), 'value').length, 255)
  assert.throws(() => copyValue(Array(MAX_VALUE_BYTES / 2 ** 20 + 1).fill(mebibyte), 'value'), isTooMuch)
})

test.run()
