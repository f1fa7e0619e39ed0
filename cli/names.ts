import { relative } from 'node:path'
import { mapAhead } from '../async/iterables.js'
import { hasKind, messageOf } from '../errors.js'
import {
  findEdits,
  findSessions,
  type ListedSession,
  listSessions,
  loadState,
  SessionError,
  type Store,
  saveEdits,
} from '../index.js'
import * as names from '../server/names.js'
import { clip } from '../server/text.js'
import { note, oneLine } from './output.js'
import { folderOf, unlessUnreadable } from './overview.js'

// Names as the command reads them. To what the HTTP API takes, it adds what depends on this machine: `last`, and the
// edits that a person has made in a session's folder.

export { findNamed, type Moment, onlyOne, originOf, seedOf } from '../server/names.js'

const LAST = 'last'

export const isWithin = (path: string, folder: string) => relative(folder, path).split('/')[0] !== '..'

/**
 * The sessions that were seeded from the current folder or one around it, or work in place there, newest first.
 * A child is part of its parent's work, and an imported session's paths are another machine's, so both are left out.
 */
export async function* sessionsHere(store: Store): AsyncGenerator<ListedSession & { folder: string }> {
  const locate = async (session: ListedSession) => ({ ...session, folder: await folderOf(store, session) })
  for await (const { folder, ...session } of mapAhead(listSessions(store), locate)) {
    if (session.parent !== undefined || session.owner?.store !== store.id) continue
    if (folder !== undefined && isWithin(process.cwd(), folder)) yield { ...session, folder }
  }
}

/** Puts an id in the place of `last` in `last` or `last@SEQ`, unless a session has that id. */
export async function expandLast(store: Store, text: string): Promise<string> {
  if (text.split('@')[0] !== LAST) return text
  return store.retry(async () => {
    if ((await findSessions(store, LAST)).includes(LAST)) return text
    for await (const { id } of sessionsHere(store)) return id + text.slice(LAST.length)
    const message = `No session has worked on ${process.cwd()}, so "last" names none. Give an id from "belay ls".`
    throw new SessionError('session_not_found', message)
  })
}

/** Why a folder's files may be impossible to store. None of these stops a command from reading the journal. */
export const cannotCapture = (error: unknown) =>
  hasKind(error, 'store_full', 'store_refused', 'capture_failed', 'folder_not_found', 'limit_exceeded', 'session_busy')

/** Checkpoints what was edited by hand in a stopped session's own folder, or else says that it is left out. */
export async function includeEdits(store: Store, id: string): Promise<void> {
  try {
    const paths = await findEdits(store, id).catch(unlessUnreadable)
    if (!paths?.length) return
    const edits = `edited in the folder of session ${id}: ${clip(paths.join(', '), 300)}`
    if (await saveEdits(store, id)) return note(`Saved what was ${edits}`)
    note(`Left out what was ${edits}`)
    note('The session is parked or was cut off, or this machine has restarted since. Copy what you need from there.')
  } catch (error) {
    if (!cannotCapture(error)) throw error
    note(oneLine(`Any edits in the folder of session ${id} are left out. ${messageOf(error)}`))
  }
}

export const resolveId = async (store: Store, text: string) => names.resolveId(store, await expandLast(store, text))

export const resolveState = async (store: Store, text: string) => loadState(store, await resolveId(store, text))

/** `ID` or `ID@SEQ`, for a command that does not use the latest files. */
export const findPoint = async (store: Store, text: string) => names.resolvePoint(store, await expandLast(store, text))

/** `ID` or `ID@SEQ`. Without a seq, edits made by hand are checkpointed first. */
export async function resolvePoint(store: Store, text: string) {
  const point = await findPoint(store, text)
  if (point.seq === undefined) await includeEdits(store, point.id)
  return point
}

/** The same, or a ref. */
export async function resolveMoment(store: Store, text: string): Promise<names.Moment> {
  const name = await expandLast(store, text)
  const moment = await names.resolveMoment(store, name)
  if (!moment.state || name.includes('@')) return moment
  await includeEdits(store, moment.state.id)
  return names.resolveMoment(store, name)
}
