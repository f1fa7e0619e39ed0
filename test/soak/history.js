import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { loadState, readFile, requestSession, withSessionId } from 'belay'
import { scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf } from '../support/sessions.js'
import { LEDGER, linesOf } from './ledger.js'

process.env.BELAY_CACHE = scratch()

/**
 * What a run leaves for the checker. Each session has what its clients did and saw:
 * - `inputs`: `{ token, turnId, output }` in the order sent, with a `turnId` if it was acknowledged
 * - `answers`: `{ askId, value }` for each one that was acknowledged
 * - `subscribers`: for each, the events that it was given
 */
export function blankHistory(sessions) {
  process.env.SOAK_RUNS = join(writeTree({ runs: '' }), 'runs')
  const session = (_, index) => ({ id: `s${index}`, inputs: [], answers: [], subscribers: [] })
  return { sessions: Array.from({ length: sessions }, session), errors: [], restarts: [], warnings: [] }
}

/** Has the workers start the sessions. */
export async function beginHistory({ sessions }, store) {
  for (const { id } of sessions) await requestSession(store, 'ledger', withSessionId(id))
  for (const { id } of sessions) await eventOf(store, id, 'session.created')
}

/** Adds what the store and the disks hold, once the workers have stopped. */
export async function completeHistory(history, store) {
  history.runs = linesOf(readFileSync(process.env.SOAK_RUNS, 'utf8')).map((line) => JSON.parse(line))
  for (const session of history.sessions) {
    const { ref, memory, workspace, turnsEnded } = await loadState(store, session.id)
    const onDisk = join(workspace.root, LEDGER)
    session.events = await eventsOf(store, session.id)
    session.ledgers = {
      memory,
      snapshot: turnsEnded > 0 ? linesOf(Buffer.from(await readFile(store, ref, LEDGER)).toString()) : [],
      ...(existsSync(onDisk) && { folder: linesOf(readFileSync(onDisk, 'utf8')) }),
    }
  }
}
