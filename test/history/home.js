import { snapshot, withSeedSnapshot } from 'belay'
import { writeTree } from '../support/files.js'
import { rigOf } from '../support/sessions.js'

/** Forty numbered lines, with some replaced. */
export const text = (name, replaced = {}, end = '\n') =>
  Array.from({ length: 40 }, (_, line) => (replaced[line] ?? `${name} line ${line}`) + end).join('')

/** A project, and a session on a copy of it. `turn(...edits)` has each edit be a step, and gives the session's seq. */
export async function projectWith(store, files) {
  const home = writeTree(files)
  let pending
  async function work(turn) {
    for (const edit of pending) {
      const run = () => void (typeof edit === 'function' ? edit(turn.root) : writeTree(edit, turn.root))
      await turn.step('edit', run)
    }
  }
  const rig = rigOf(store, work, { placement: 'per-session' })
  async function start(...options) {
    const session = await rig.newSession(...options)
    async function turn(...edits) {
      pending = edits
      await session.send()
      return session.view.get().context.seq
    }
    return { session, id: session.id, turn }
  }
  return { home, start, ...(await start(withSeedSnapshot(await snapshot(store, home)))) }
}
