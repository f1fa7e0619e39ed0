import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { DatabaseSync } from '@photostructure/sqlite'
import { openStore, replay } from 'belay'
import { owned } from '../../support/children.js'
import { scratch } from '../../support/files.js'

const WRITERS = 8
const below = (limit) => Math.floor(Math.random() * limit)

/**
 * Has eight processes run turns on one embedded store while they read its files, and freezes and kills them, until
 * `isEnough(counts)`. Resolves to those counts, and to the `faults` that it found.
 */
export async function stress(isEnough) {
  const dir = scratch()
  const counts = { turns: 0, freezes: 0, kills: 0 }
  const faults = []
  /** The number of acknowledged turns, by session. */
  const acknowledged = new Map()

  function start() {
    const child = owned(spawn(process.execPath, [join(import.meta.dirname, 'writer.js'), dir]))
    const writer = { child, hasWritten: false }
    let errors = ''
    child.stderr.on('data', (chunk) => (errors += chunk))
    createInterface(child.stdout).on('line', (line) => {
      const [id, turn] = line.split(' ')
      acknowledged.set(id, Number(turn))
      writer.hasWritten = true
      counts.turns++
    })
    writer.ended = once(child, 'close').then(([code, signal]) => {
      if (signal !== 'SIGKILL') faults.push(`A writer ended with ${signal ?? code}: ${errors}`)
    })
    return writer
  }
  function kill({ child, ended }) {
    child.kill('SIGKILL')
    return ended
  }

  const writers = Array.from({ length: WRITERS }, start)
  while (faults.length === 0 && !isEnough(counts)) {
    await sleep(below(40))
    const index = below(WRITERS)
    const writer = writers[index]
    if (!writer.hasWritten) continue
    writer.child.kill('SIGSTOP')
    counts.freezes++
    await sleep(below(Math.random() < 0.1 ? 500 : 50))
    if (Math.random() < 0.8) {
      writer.child.kill('SIGCONT')
      continue
    }
    await kill(writer)
    counts.kills++
    writers[index] = start()
  }
  await Promise.all(writers.map(kill))

  for await (const fault of faultsIn(dir, acknowledged)) faults.push(fault)
  return { ...counts, faults }
}

async function* faultsIn(dir, acknowledged) {
  try {
    const database = new DatabaseSync(join(dir, 'belay.db'), { readOnly: true, returnArrays: true })
    const [integrity] = database.prepare('PRAGMA integrity_check').get()
    database.close()
    if (integrity !== 'ok') yield `integrity_check: ${integrity}`

    const store = await openStore(dir)
    for (const [id, count] of acknowledged) {
      const { turns } = await replay(store, id, { turns: true })
      const found = turns.filter(({ output }, index) => index < count && output === index + 1).length
      if (found < count) yield `Session ${id} has ${found} of ${count} acknowledged turns.`
    }
    await store.close()
  } catch (error) {
    yield `The store cannot be read: ${error.message}`
  }
}
