import * as fs from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { Conversation, CUT_OFF, looksSecret, splitArguments, Transcript } from '#internal'
import { scratch } from '../support/files.js'

/** An agent whose entries are `{ call }`, `{ result, text }` and `{ note }`. */
const PLAIN = {
  meaningOf: ({ call, result }) => ({
    isMessage: true,
    calls: call ? [call] : [],
    results: result ? [{ id: result }] : [],
  }),
  resultFor: (_, result, text) => [{ result, text }],
  noteFor: (_, note) => [{ note: note.split('\n').slice(1) }],
}
const ended = (id) => ({ id, name: `step ${id}`, text: `output ${id}` })

/** What happened in order, as entries and as calls that ended, and what a repair then adds. */
const REPAIRS = {
  'a call with its result': [[{ call: 'a' }, { result: 'a' }, ended('a')], []],
  'a call that never ended': [[{ call: 'a' }], [{ result: 'a', text: CUT_OFF }]],
  'a call whose result the agent did not write down': [
    [{ call: 'a' }, ended('a')],
    [{ result: 'a', text: 'output a' }],
  ],
  'a call that the agent did not write down at all': [[{ prompt: 1 }, ended('a')], [{ note: ['- step a: output a'] }]],
  'an inner call whose outer one has a result': [[{ call: 'outer' }, ended('a'), { result: 'outer' }], []],
  'an inner call whose outer one was cut off': [
    [{ call: 'outer' }, ended('a')],
    [{ result: 'outer', text: CUT_OFF }, { note: ['- step a: output a'] }],
  ],
}
for (const [name, [history, expected]] of Object.entries(REPAIRS)) {
  test(`the repair of ${name}`, () => {
    const conversation = new Conversation(PLAIN, [])
    for (const item of history) {
      if (item.id) conversation.ended(item)
      else conversation.add({ entries: [item] })
    }
    const repair = conversation.repair()
    assert.equal(repair.entries, expected)
    conversation.add(repair)
    assert.equal(conversation.repair().entries, [], 'a second repair adds nothing')
  })
}

test('a transcript gives each line once and whole, however its writes are cut', () => {
  const lines = fc.array(fc.string({ unit: 'grapheme' }).map((text) => JSON.stringify({ text })))
  const property = fc.property(lines, fc.integer({ min: 1, max: 40 }), (written, size) => {
    const [path, transcript, read] = [join(scratch(), 'file'), new Transcript(), []]
    transcript.follow(path)
    const bytes = Buffer.from(written.map((line) => `${line}\n`).join(''))
    for (let at = 0; at < bytes.length; at += size) {
      fs.appendFileSync(path, bytes.subarray(at, at + size))
      read.push(...transcript.read().lines)
    }
    assert.equal(read, written)
  })
  fc.assert(property, { seed: 1, numRuns: 40 })
})

test('a transcript that is rewritten is read again from its start', () => {
  const [path, transcript] = [join(scratch(), 'file'), new Transcript()]
  transcript.follow(path)
  fs.writeFileSync(path, 'a\nb\n')
  transcript.read()
  fs.writeFileSync(path, 'a\nc\nd\n')
  assert.equal(transcript.read(), { lines: ['a', 'c', 'd'], isNew: true })
})

test("Codex's arguments are sorted around exec", () => {
  assert.equal(splitArguments(['-m', 'exec', '-c', 'a=1', 'exec', '--json', '--sandbox=read-only', 'exec']), {
    before: ['-m', 'exec'],
    after: ['--json', '--sandbox', 'read-only'],
    config: ['-c', 'a=1'],
    words: ['exec'],
    isExec: true,
  })
})

const SECRETS = {
  [`AKIA${'A'.repeat(16)}`]: true,
  [`-----BEGIN RSA PRIVATE KEY-----\n${'A'.repeat(64)}`]: true,
  'DB_PASSWORD=hunter2hunter2': true,
  'postgres://app:hunter22@db/app': true,
  'API_KEY=[masked]': false,
  'API_KEY=$OTHER_KEY': false,
  'https://user:password@example.com': false,
  'It begins with -----BEGIN PRIVATE KEY----- and ends likewise.': false,
}
for (const [text, expected] of Object.entries(SECRETS))
  test(`${JSON.stringify(text.slice(0, 40))} ${expected ? 'looks' : 'does not look'} like a secret`, () =>
    assert.is(looksSecret({ data: { entries: [{ text }] } }), expected))

test.run()
