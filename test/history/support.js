import * as fs from 'node:fs'
import { join } from 'node:path'
import { snapshot, withSeedSnapshot } from 'belay'
import { CAPTURE_KEY } from '#internal'
import { collect, collectPages, gate } from '../support/async.js'
import { writeTree } from '../support/files.js'
import { rigOf, simulate } from '../support/sessions.js'

/** A turn whose input is `{ stepName: { path: content } }`, where null removes. It remembers the names of its steps. */
export async function edit(turn, steps) {
  for (const [name, files] of Object.entries(steps)) {
    await turn.step(name, () => {
      for (const [path, content] of Object.entries(files)) {
        if (content === null) fs.rmSync(join(turn.root, path), { recursive: true })
        else writeTree({ [path]: content }, turn.root)
      }
    })
    turn.remember(name)
  }
  return turn.memory.join()
}

export const editorOf = (store, options) => rigOf(store, edit, { placement: 'per-session', ...options })
export const seedOf = async (store, files) => withSeedSnapshot(await snapshot(store, writeTree(files)))
export const stateOf = (session) => session.view.get().context

/** A live session from these files, which has run these turns. */
export async function edited(store, files, ...turns) {
  const session = await editorOf(store).newSession(await seedOf(store, files))
  for (const turn of turns) await session.send(turn)
  return session
}

const PREFIXES = ['packs/', 'values/', 'imports/', 'holds/', 'cache/', 'mail/', 'agenda/', 'roots/', 'starts/']

/**
 * The names of all that a store holds for sessions and snapshots, less the empty records that gc leaves to bar a name.
 */
export async function inventoryOf(store) {
  const lists = PREFIXES.flatMap((prefix) => [store.records.list(prefix), store.blobs.list(prefix)])
  const found = await Promise.all([store.logs.list(), ...lists].map(collect))
  return found
    .flatMap((items) => items.filter(({ value }) => value?.length !== 0).map(({ name, id }) => name ?? id))
    .filter((name) => name !== CAPTURE_KEY)
    .sort()
}

/** Writes a log anew, with each batch as `change` returns it. Undefined leaves it as it is. */
export async function rewriteLog(store, id, change) {
  const batches = await collectPages(store.logs.read(id, 0))
  await store.logs.remove(id)
  for (const [index, batch] of batches.entries())
    await store.logs.append(id, { ...batch, bytes: change(batch, index) ?? batch.bytes })
}

export const flipped = (bytes, at = bytes.length >> 1) => Buffer.from(bytes).fill(bytes[at] ^ 1, at, at + 1)

/** One for all, which keeps what the dead have open from being collected. */
const forever = gate()

/**
 * Runs `scenario(dying)` once for each moment at which a process could die: before and after each write to the store.
 * `dying(store, prepare)` gives `prepare` a handle, runs the work that it returns until that moment, and tells whether
 * it died.
 */
export async function atEachWrite(scenario, calls = /append|put|remove/) {
  for (let point = 0, hasDied = true; hasDied; point++) {
    await scenario(async (store, prepare) => {
      const died = gate()
      let left = Infinity
      function pass() {
        if (left-- > 0) return undefined
        mortal.crash()
        died.open(true)
        return forever
      }
      const mortal = await simulate(store, {
        async intercept(call, proceed) {
          if (!calls.test(call)) return proceed()
          await pass()
          const result = await proceed()
          await pass()
          return result
        },
      })
      const work = await prepare(mortal)
      left = point
      hasDied = await Promise.race([died, work().then(() => false)])
      left = Infinity
      if (!hasDied) await mortal.close()
      return hasDied
    })
  }
}
