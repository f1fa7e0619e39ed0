import { inspect } from 'node:util'
import { openStore } from 'belay'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { Masker } from '#internal'
import { eventsOf, rigOf } from '../support/sessions.js'

const store = await openStore('memory:')
test.after(() => store.close())

const SECRET = 'Hunter2 /p@ss+"é'
const urlWith = (part, text) => Object.assign(new URL('https://me@example.com'), { [part]: text })
const everything = (value) => inspect(value, { depth: null, maxStringLength: null, maxArrayLength: null })

async function journalOf(turn, secrets = [SECRET]) {
  const session = await rigOf(store, turn, { secrets }).newSession()
  await session.send()
  return eventsOf(store, session.id)
}

const HIDING_PLACES = {
  'a password in a URL': urlWith('password', SECRET),
  'a path in a URL': urlWith('pathname', SECRET),
  'a query': new URL(`https://example.com/?${new URLSearchParams({ token: SECRET })}`),
  'the text of a URL': `https://example.com/${encodeURIComponent(SECRET)}`,
  'JSON text': JSON.stringify({ SECRET }),
  'a key': { nested: { [SECRET]: 1 } },
  "a Map's key": new Map([[{ [SECRET]: 1 }, 1]]),
  'a Set': new Set([urlWith('hash', SECRET)]),
  'a RegExp': new RegExp(SECRET.replace('+', '\\+')),
  "an error's cause": new Error('outer', { cause: new AggregateError([new Error(SECRET)]) }),
  "an error's name and keys": Object.assign(new Error('plain'), { name: SECRET, [SECRET]: 1 }),
}

for (const [place, value] of Object.entries(HIDING_PLACES)) {
  test(`a secret in ${place} is masked in emits, inputs, questions and errors`, async () => {
    const events = await journalOf(async (turn) => {
      turn.emit('shown', value)
      await turn.step('fails', () => Promise.reject(value), { input: value }).catch(() => {})
      await turn.ask('sure?', value, { timeout: 0 }).catch(() => {})
    })
    assert.not.match(everything(events), /hunter2/i)
    assert.match(everything(events.find(({ name }) => name === 'shown').data), 'masked')
  })
}

test('a secret is masked in the names of steps and emits, in a host, and in bytes', async () => {
  const events = await journalOf(
    async (turn) => {
      await turn.step('use Hunter2', () =>
        turn.emit('used Hunter2', [new URL('https://Hunter2.example.com'), Buffer.from('a Hunter2')]),
      )
      await turn.exec('true', [], { name: 'with letmein', env: { API_KEY: 'letmein' } })
    },
    ['Hunter2'],
  )
  assert.not.match(everything(events), /hunter2|letmein/i)
  assert.equal(events.find(({ type }) => type === 'turn.emitted').data, [
    'https://[masked].example.com/',
    Buffer.from('a [masked]'),
  ])
})

test('keys that differ only in their secrets keep their entries', () => {
  assert.equal(new Masker(['one', 'two']).value({ one: 1, two: 2 }), { '[masked]': 1, '[masked] 2': 2 })
})

test('a value without secrets stays as it is', () => {
  const values = fc.anything({ withMap: true, withSet: true, withDate: true, withTypedArray: true, withBigInt: true })
  const masker = new Masker([SECRET])
  const staysSame = (value) => everything(masker.value(structuredClone(value))) === everything(value)
  fc.assert(fc.property(values, staysSame), { seed: 1 })
})

test.run()
