// Mutates Belay's own output and hands it to every reader. Run by fuzz.test.js under a cap on memory and time.
import assert from 'node:assert'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { crc32 } from 'node:zlib'
import * as belay from 'belay'
import { Packr } from 'msgpackr'
import { encodeArchive, openArchive } from '#internal'
import { collect, collectPages } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf, rigOf } from '../support/sessions.js'
import { inventoryOf, seedOf } from './support.js'

const [target, rounds, seed] = [process.argv[2], Number(process.argv[3]), Number(process.argv[4])]
let state = seed
const below = (limit) => Math.floor(((state = (Math.imul(state, 1103515245) + 12345) >>> 0) / 2 ** 32) * limit)
const pick = (items) => items[below(items.length)]

function mutateBytes(bytes, from = 0) {
  const at = from + below(bytes.length - from)
  const [head, tail] = [bytes.subarray(0, at), bytes.subarray(at + 1)]
  const middles = [[bytes[at] ^ (1 << below(8))], [below(256)], [], [bytes[at], below(256)], [0xdd, 255, 255, 255, 255]]
  return Buffer.concat(below(8) ? [head, Buffer.from(pick(middles)), tail] : [head])
}

const packr = new Packr({ useRecords: false })
const ODD = [
  undefined,
  null,
  true,
  0,
  1,
  7,
  13,
  -1,
  2 ** 31,
  1.5,
  '',
  'x',
  '../x',
  'live',
  'f'.repeat(64),
  [],
  {},
  { $: 'Uint8Array', v: 2 ** 31 },
  { $: 'Error' },
]

/** Keeps a batch well-formed MessagePack, so that the mutation gets past the parser. */
function mutateValue(body) {
  const batch = packr.unpack(body)
  const placesIn = (node) =>
    Object(node) === node && !Buffer.isBuffer(node)
      ? Object.keys(node).flatMap((key) => [[node, key], ...placesIn(node[key])])
      : []
  const places = placesIn(batch)
  // Readers rely most on what has parts, so half of the mutations go there.
  const nested = places.filter(([node, key]) => node !== batch && Object(node[key]) === node[key])
  const [node, key] = pick(nested.length > 0 && below(2) ? nested : places)
  node[key] = pick(ODD)
  return Buffer.from(packr.pack(batch))
}

function resealed(bytes) {
  const isPlain = bytes[5] === 0 && below(3)
  const changed = isPlain
    ? Buffer.concat([bytes.subarray(0, 6), mutateValue(bytes.subarray(6))])
    : mutateBytes(bytes, 4)
  changed.writeUInt32LE(crc32(changed.subarray(4)))
  return changed
}

async function turn(turn, input) {
  await turn.step('write', () => void writeTree({ f: `a\n${input}\n` }, turn.root), { input })
  await turn.step('fail', () => Promise.reject(new Error('no'))).catch(() => {})
  turn.emit('note', new Map([[1n, new Uint8Array(2)]]))
  turn.remember(input)
  if (input === 'ask') await turn.ask('go on?', 'x'.repeat(3000))
}
const dir = scratch()
const rigOn = (store) => rigOf(store, turn, { placement: 'per-session', dir })

const source = await belay.openStore('memory:')
const session = await rigOn(source).newSession(await seedOf(source, { f: 'a\n' }))
const { id } = session
await session.send('one', { key: 'k' })
await session.rewind(1)
await session.submit('ask')
await eventOf(source, id, 'ask.opened')
await session.shutdown({ discard: true })
const [events, batches] = [await eventsOf(source, id), await collectPages(source.logs.read(id, 0))]
const file = join(scratch(), 'archive')
await belay.exportSession(source, id, file)
const whole = fs.readFileSync(file)
const handle = await fs.promises.open(file)
const archive = await openArchive(file, handle)
const entries = []
for (const section of ['journal', 'content'])
  for await (const { bytes } of archive.entriesOf(section)) entries.push([section, bytes])
await handle.close()

const outcomes = {}
/** A result, or undefined after a named error. Any other error ends the run. */
async function attempt(work) {
  try {
    const result = await work()
    outcomes.read = (outcomes.read ?? 0) + 1
    return result
  } catch (error) {
    for (let cause = error; cause; cause = cause.cause)
      if (
        cause instanceof TypeError &&
        !['damaged', 'invalid_archive'].some((kind) => [error.kind, error.cause?.kind].includes(kind))
      )
        throw error
    if (!(error instanceof belay.BelayError)) throw error
    outcomes[error.kind] = (outcomes[error.kind] ?? 0) + 1
    return undefined
  }
}

async function readEverything(store, mustBeTrue) {
  const found = await attempt(() => eventsOf(store, id))
  if (found && mustBeTrue) assert.deepStrictEqual(found, events)
  const { ok } = await belay.verify(store)
  assert.ok(found || !ok, 'verify passed what cannot be read')
  assert.equal((await collect(belay.listSessions(store)))[0].state === 'damaged', !found)
  await attempt(() => belay.replay(store, id, { turns: true }))
  await attempt(() => belay.blame(store, id, 'f'))
  await attempt(() => belay.usage(store))
  await attempt(() => belay.gc(store, { dryRun: true }))
  await attempt(async () => {
    const resumed = await rigOn(store).resumeSession(id)
    await resumed.idle().finally(() => resumed.shutdown({ grace: 0 }))
  })
  await belay.removeSession(store, id, { force: true })
}

const targets = {
  async records(store, isForged) {
    const chosen = pick(batches)
    const bytes = (isForged ? resealed : mutateBytes)(Buffer.from(chosen.bytes))
    for (const { name, value } of await collect(source.records.list('packs/'))) await store.records.put(name, value)
    for (const batch of batches) await store.logs.append(id, batch === chosen ? { ...batch, bytes } : batch)
    await readEverything(store, !isForged)
  },
  async archives(store, isForged) {
    const chosen = pick(entries)
    const change = chosen[0] === 'journal' && below(3) ? mutateValue : mutateBytes
    const forged = entries.map((entry) => (entry === chosen ? [entry[0], change(entry[1])] : entry))
    fs.writeFileSync(
      file,
      isForged ? Buffer.concat(await collect(encodeArchive(archive.manifest, forged))) : mutateBytes(whole),
    )
    if (await attempt(() => belay.importSession(store, file))) await readEverything(store, !isForged)
    else assert.deepStrictEqual(await inventoryOf(store), [])
  },
}

for (let round = 0; round < rounds; round++) {
  const store = await belay.openStore('memory:')
  await targets[target](store, round % 4 > 0).catch((cause) => {
    throw new Error(`Round ${round} of seed ${seed} failed`, { cause })
  })
  await store.close()
}
await source.close()
console.log(JSON.stringify({ outcomes, peakMiB: process.resourceUsage().maxRSS / 1024 }))
