import type { Command } from 'commander'
import { hasKind } from '../../errors.js'
import { connect, describeSession, type SessionState, type Store } from '../../index.js'
import { type CommonOptions, examples, ID_HELP } from '../arguments.js'
import { onlyOne, resolveState } from '../names.js'
import { note, printJson } from '../output.js'
import { builtInCode, type Code, rigFor } from '../rigs.js'
import { storeAction } from '../store.js'
import { noteIfUnread } from '../unread.js'

export default (command: Command) =>
  command
    .description('End a turn with an "interrupted" error. The session carries on with its next input.')
    .argument('<id>', ID_HELP)
    .argument('[turn]', 'the id of an open or queued turn, or the start of one (default: the current turn)')
    .addHelpText('after', examples('belay interrupt 3f9a'))
    .action(storeAction(interrupt))

async function interrupt(store: Store, name: string, turn: string | undefined, { json }: CommonOptions) {
  const state = await resolveState(store, name)
  const { id, owner } = state
  const unfinished = [state.turn ?? [], state.queue].flat().map(({ turnId }) => turnId)
  const matches = unfinished.filter((each) => each.startsWith(turn ?? ''))
  const turnId = turn === undefined ? matches[0] : onlyOne(turn, matches)
  // The current turn may not be in the journal yet, if no owner has read its input.
  const isUnread = turn === undefined && turnId === undefined && !!(await describeSession(store, id))?.mail.inputs
  await connect(store, id).interrupt(turnId ?? turn)

  const isOwned = state.state !== 'stopped' && !(owner && store.processes.isProvablyDead(owner.process))
  const code = !isOwned && unfinished.length === 1 && (await builtInCode(state))
  if (code && turnId !== undefined) await endTurn(store, code, state, turnId)
  if (json) await printJson({ sessionId: id, turnId })
  else if (turnId !== undefined || isUnread) await noteIfUnread(store, id, 'interrupt')
  else note(`Session ${id} has ${turn === undefined ? 'no' : 'no such'} turn under way.`)
}

/** No worker comes for a session of `belay run` or `belay agent`, and its loop is at hand. */
async function endTurn(store: Store, code: Code, state: SessionState, turnId: string) {
  try {
    const session = await rigFor(store, code, state).resumeSession(state.id)
    await session.interrupt(turnId).finally(() => session.shutdown())
  } catch (error) {
    // Whoever took the session first reads the same request from its mail.
    if (!hasKind(error, 'session_busy')) throw error
  }
}
